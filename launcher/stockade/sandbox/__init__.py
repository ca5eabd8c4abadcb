"""Back ends, which turn a Launch into a live boundary. `interface` is all that a run sees of one.

A command can be given only to a Checked sandbox, and only a back end's own checks make one.
"""
