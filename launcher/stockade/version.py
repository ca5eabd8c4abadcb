"""The build reads the version here. Asking the installed metadata would slow every start."""

__version__ = "0.2.0"
