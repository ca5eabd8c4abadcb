"""A Policy and facts about the host become a Plan: mounts, variables, filters and what to watch.

Planning reads the disk and creates nothing. `run`, `explain` and `verify` all read the same Plan.
"""
