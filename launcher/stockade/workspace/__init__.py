"""What a run does to the user's files: `protect` guards them, and `review` holds changes back.

Nothing of the user's is deleted, and no link is followed out of the tree.
"""
