"""Runs a checked graph. Each agent's plan is checked again just before it starts."""
