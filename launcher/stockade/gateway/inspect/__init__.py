"""The pipeline for inspected requests: rules, the git gate, private files, then credentials.

It knows no wire format. A real credential goes in last, once nothing can refuse the request.
"""
