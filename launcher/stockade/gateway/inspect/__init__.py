"""The pipeline for inspected requests: rules, the git gate, private files, then credentials.

It knows no wire format: a route hands it the plain data of `gateway.messages`, and it never sees a
socket. A real credential goes in last, once nothing can refuse the request.
"""
