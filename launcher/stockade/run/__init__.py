"""The life of a run. `session.Run` is the only way to start one.

`launch` holds a sandbox's life, and `command` a command's. Nothing here prints: warnings go to the
caller. The run ends when any helper dies.
"""
