"""Stockade's own requests. They are judged and logged like a sandbox's, in other processes."""
