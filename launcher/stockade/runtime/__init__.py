"""Executes a Plan. `launch.run` is the path from a plan to a released command."""
