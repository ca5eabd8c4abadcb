"""File operations that are safe where a sandbox may have planted links, pipes or closed folders.

Nothing here knows of policies. "Absent" is never the answer to a lookup that failed.
"""
