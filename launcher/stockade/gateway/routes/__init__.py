"""The ways in which a client asks for a connection. Each ends at the same admission."""
