"""Wrappers of Linux's own interfaces: system calls, processes, inotify, libseccomp.

Nothing here knows of policies or sandboxes. A failed call raises.
"""
