"""Decides and relays a sandbox's connections, in a process of its own outside the sandbox.

Every byte that reaches it is untrusted. Each of the `routes` asks `admit` for a connection, which
is judged by the `rules` and in the `journal` before it is made. An inspected request then passes
the one pipeline in `inspect`. A run starts all this through `launch`.
"""

# The statuses with which its process ends when the audit log cannot be written, or may not grow.
EXIT_NO_LOG, EXIT_LOG_FULL = 3, 4
MAX_CONNECTIONS = 2048
MAX_CLIENTS = MAX_CONNECTIONS + 512  # the others have yet to ask, or are being told no
FLUSH_SECONDS = 0.5  # at the end of a run, for bytes that the command has already sent

PROXY_PORT = 61080  # above the kernel's ephemeral range, and no dev server's habit
SERVICES_PATH = "/.stockade/"  # on that port, what the gateway does for git
SERVICES = f"http://127.0.0.1:{PROXY_PORT}{SERVICES_PATH}"
DNS_ADDRESS = "198.18.0.1"  # of the stub resolver, inside
SHORTEST_SECRET = 8  # shorter text turns up by chance, so replacing it would do damage
