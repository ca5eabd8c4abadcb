"""Finds the protected files that a run has made, and moves them into its quarantine.

What a run owes at its end is on disk before it starts, so the next start can pay it after a crash.
One path that cannot be dealt with ends the run, and shelters no other.
"""
