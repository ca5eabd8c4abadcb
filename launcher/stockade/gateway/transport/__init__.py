"""Sockets and TLS: listening, dialling and moving bytes. Nothing here decides what is allowed."""
