"""All that Stockade knows of git: its layout, config, index, objects, refs and protocol.

Every repository is untrusted input, and git runs nothing that one's config names. A git command
that fails raises GitError.
"""
