"""A Policy and facts about the host become a Plan. Nothing here starts a sandbox."""
