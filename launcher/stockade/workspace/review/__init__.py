"""Shows, applies and discards what a run holds back.

A change is compared with the file as the run found it. An apply does everything or nothing, and
the held copy stays until everything has arrived.
"""
