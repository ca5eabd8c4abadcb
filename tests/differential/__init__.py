"""The same git commands with and without a sandbox must give the same results."""
