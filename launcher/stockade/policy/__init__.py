"""Profile files and flags become a Policy."""
