"""The project on disk: where it starts, and its git metadata. All of it is hostile input."""
