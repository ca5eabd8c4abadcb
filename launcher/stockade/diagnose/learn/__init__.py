"""Runs a command under its policy, traces it from outside, and proposes the rules it lacked."""
