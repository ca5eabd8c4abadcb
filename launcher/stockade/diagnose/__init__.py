"""Answers questions about a policy and about the machine: explain, verify, learn and doctor.

Each answer is plain data, and comes from the Plan that a run would use, or from a real run.
"""
