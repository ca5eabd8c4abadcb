"""Decides and relays a sandbox's connections. Every byte that reaches it is hostile."""

EXIT_NO_LOG = 3  # the status with which its process ends when it cannot write the audit log
FLUSH_SECONDS = 0.5  # at the end of a run, for bytes that the command has already sent
