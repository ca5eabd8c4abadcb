# The smallest policy: ordinary programs run, debuggers do not.
# A call that is not listed fails with ENOSYS, so that libraries fall back as on an older kernel.
# That covers clone3, whose flags a filter cannot read. Names that an architecture lacks are skipped.
allow: [
  # Files
  access, cachestat, chdir, chmod, chown, close, close_range, copy_file_range, creat, dup, dup2,
  dup3, faccessat, faccessat2, fadvise64, fallocate, fchdir, fchmod, fchmodat, fchmodat2, fchown,
  fchownat, fcntl, fdatasync, flock, fstat, fstatfs, fsync, ftruncate, futimesat, getcwd, getdents,
  getdents64, ioctl, lchown, link, linkat, lseek, lstat, memfd_create, mkdir, mkdirat, mknod,
  mknodat, name_to_handle_at, newfstatat, open, openat, openat2, pipe, pipe2, pread64, preadv,
  preadv2, pwrite64, pwritev, pwritev2, read, readahead, readlink, readlinkat, readv, rename,
  renameat, renameat2, rmdir, sendfile, splice, stat, statfs, statx, symlink, symlinkat, sync,
  sync_file_range, syncfs, tee, truncate, umask, unlink, unlinkat, utime, utimensat, utimes,
  vmsplice, write, writev,
  # Extended attributes
  fgetxattr, flistxattr, fremovexattr, fsetxattr, getxattr, lgetxattr, listxattr, llistxattr,
  lremovexattr, lsetxattr, removexattr, setxattr,
  # Waiting
  epoll_create, epoll_create1, epoll_ctl, epoll_pwait, epoll_pwait2, epoll_wait, eventfd, eventfd2,
  futex, futex_requeue, futex_wait, futex_waitv, futex_wake, inotify_add_watch, inotify_init,
  inotify_init1, inotify_rm_watch, io_cancel, io_destroy, io_getevents, io_pgetevents, io_setup,
  io_submit, poll, ppoll, pselect6, select,
  # Memory
  brk, get_mempolicy, madvise, map_shadow_stack, mbind, membarrier, mincore, mlock, mlock2,
  mlockall, mmap, mprotect, mremap, mseal, msync, munlock, munlockall, munmap, pkey_alloc,
  pkey_free, pkey_mprotect, set_mempolicy,
  # Processes
  arch_prctl, clone, execve, execveat, exit, exit_group, fork, get_robust_list, getcpu, getpgid,
  getpgrp, getpid, getppid, getpriority, getrlimit, getrusage, getsid, gettid, ioprio_get,
  ioprio_set, personality, pidfd_open, prctl, prlimit64, restart_syscall, rseq,
  sched_get_priority_max, sched_get_priority_min, sched_getaffinity, sched_getattr, sched_getparam,
  sched_getscheduler, sched_rr_get_interval, sched_setaffinity, sched_setattr, sched_setparam,
  sched_setscheduler, sched_yield, set_robust_list, set_tid_address, setpgid, setpriority,
  setrlimit, setsid, unshare, vfork, wait4, waitid,
  # Identity: with no capabilities and one mapped user, these change nothing
  capget, capset, getegid, geteuid, getgid, getgroups, getresgid, getresuid, getuid, setfsgid,
  setfsuid, setgid, setgroups, setregid, setresgid, setresuid, setreuid, setuid,
  # Signals
  kill, pause, pidfd_send_signal, rt_sigaction, rt_sigpending, rt_sigprocmask, rt_sigqueueinfo,
  rt_sigreturn, rt_sigsuspend, rt_sigtimedwait, rt_tgsigqueueinfo, sigaltstack, signalfd,
  signalfd4, tgkill, tkill,
  # Time, and facts about the system
  alarm, clock_getres, clock_gettime, clock_nanosleep, getitimer, getrandom, gettimeofday,
  nanosleep, setitimer, sysinfo, time, timer_create, timer_delete, timer_getoverrun, timer_gettime,
  timer_settime, timerfd_create, timerfd_gettime, timerfd_settime, times, uname,
  # Sockets
  accept, accept4, bind, connect, getpeername, getsockname, getsockopt, listen, recvfrom, recvmmsg,
  recvmsg, sendmmsg, sendmsg, sendto, setsockopt, shutdown, socket, socketpair,
  # Messages and shared memory, in the sandbox's own IPC namespace
  mq_getsetattr, mq_notify, mq_open, mq_timedreceive, mq_timedsend, mq_unlink, msgctl, msgget,
  msgrcv, msgsnd, semctl, semget, semop, semtimedop, shmat, shmctl, shmdt, shmget,
  # A program may confine itself further
  landlock_add_rule, landlock_create_ruleset, landlock_restrict_self, seccomp,
]

# These fail with EPERM.
refuse: [
  # Debugging
  kcmp, pidfd_getfd, process_vm_readv, process_vm_writev, ptrace,
  # Mounts, old and new, and other ways to another view of the files
  chroot, fsconfig, fsmount, fsopen, fspick, mount, mount_setattr, move_mount, open_by_handle_at,
  open_tree, pivot_root, setns, umount2,
  # Large parts of the kernel that no namespace confines. io_uring would also bypass this filter.
  add_key, bpf, io_uring_enter, io_uring_register, io_uring_setup, keyctl, perf_event_open,
  request_key, userfaultfd,
  # Running the machine
  acct, clock_settime, delete_module, finit_module, init_module, ioperm, iopl, kexec_file_load,
  kexec_load, quotactl, reboot, setdomainname, sethostname, settimeofday, swapoff, swapon, syslog,
]

# The kernel reads only the low 32 bits of these arguments, so equality is tested on those.
guards:
  terminal-input:
    - {calls: ioctl, errno: EPERM, when: arg1 & 0xffffffff == 0x5412}  # TIOCSTI
    - {calls: ioctl, errno: EPERM, when: arg1 & 0xffffffff == 0x541c}  # TIOCLINUX
  # Each would make the host's programs wait to open or rename a file, and Stockade's watcher too.
  leases:
    - {calls: fcntl, errno: EINVAL, when: arg1 & 0xffffffff == 1024}  # F_SETLEASE
    - {calls: fcntl, errno: EINVAL, when: arg1 & 0xffffffff == 1040}  # F_SETDELEG
  user-namespaces:
    - {calls: [clone, unshare], errno: EPERM, when: arg0 & 0x10000000 == 0x10000000}
  cgroup-namespaces:
    - {calls: [clone, unshare], errno: EPERM, when: arg0 & 0x02000000 == 0x02000000}
  # Leaves AF_UNIX (1), AF_INET (2), AF_INET6 (10) and AF_NETLINK (16). AF_ALG and AF_VSOCK are
  # among those above 16; no network namespace confines AF_VSOCK.
  socket-families:
    - {calls: [socket, socketpair], errno: EAFNOSUPPORT, when: arg0 > 16}
    - {calls: [socket, socketpair], errno: EAFNOSUPPORT, when: arg0 & 0xffffffff == 3}
    - {calls: [socket, socketpair], errno: EAFNOSUPPORT, when: arg0 & 0xfffffffc == 4}  # 4 to 7
    - {calls: [socket, socketpair], errno: EAFNOSUPPORT, when: arg0 & 0xfffffffe == 8}  # 8 and 9
    - {calls: [socket, socketpair], errno: EAFNOSUPPORT, when: arg0 & 0xffffffff == 11}
    - {calls: [socket, socketpair], errno: EAFNOSUPPORT, when: arg0 & 0xfffffffc == 12}  # 12 to 15
  # Leaves NETLINK_ROUTE, with which programs list their interfaces.
  netlink-protocols:
    - {calls: [socket, socketpair], errno: EPROTONOSUPPORT, when: [arg0 == 16, arg2 != 0]}
