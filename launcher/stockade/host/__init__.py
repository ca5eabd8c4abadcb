"""Facts about this machine and its user: folders, programs, registries, proxies and trust.

Nothing that a sandbox can write, or once could, chooses a program to run or a path to grant.
"""
