"""What the gateway does for the sandbox's git with secrets that stay outside.

The sandbox asks on the proxy's port, under /.stockade/. It chooses a service and gives data, and
never a program, a key, an address or a header.
"""
