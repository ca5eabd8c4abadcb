"""`isolation: vm`: QEMU's microvm, with the sandbox's own files shared into it.

QEMU's user network connects from the sandbox's, so all that a guest sends meets the gateway.
"""
