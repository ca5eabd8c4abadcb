"""The user's own set-up of an agent: instructions, settings, hooks, plug-ins and MCP servers.

No secret leaves this package but through `variables.value`, which only the vault calls. A file that
a sandbox could have written is copied, but grants nothing and names no credential.
"""
