"""The back end of Linux namespaces, built by bubblewrap.

The checks look from outside, and take neither bubblewrap's word nor the gate's.
"""
