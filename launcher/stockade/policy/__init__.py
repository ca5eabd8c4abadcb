"""Profiles, flags and imported settings become one Policy, in which each rule has its origin.

This package reads the files that it is pointed to. It runs no program, opens no socket and writes
no file: trust, registries and the cache come from `host.profiles`. A rule that it does not
understand is an error.
"""
