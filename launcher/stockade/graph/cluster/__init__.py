"""Runs a graph's agents on a Ray cluster. Only `driver` imports Ray.

A node makes its own plan, and refuses one that is wider than the one that was checked. No hidden
file and no credential is sent to it. All that it sends back is untrusted.
"""
