"""Decisions on hosts, addresses and requests. No I/O: a name is judged before it is resolved."""
