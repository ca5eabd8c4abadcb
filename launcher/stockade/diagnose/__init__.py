"""Answers questions about a policy and about the machine."""
