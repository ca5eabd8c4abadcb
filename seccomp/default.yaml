# Adds what gdb, strace and sanitizers need. They reach only the sandbox's own processes.
extends: strict
allow: [kcmp, pidfd_getfd, process_vm_readv, process_vm_writev, ptrace]
