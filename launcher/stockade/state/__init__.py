"""The state folder: every record that Stockade stores, and every audit event, as a named type.

What a release has stored opens in every later one, so a field is never renamed or dropped, and a
new one has a default. Records are written atomically. No sandbox can see this folder.
"""
