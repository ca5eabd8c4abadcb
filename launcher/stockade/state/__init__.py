"""The state folder: every record that Stockade stores, and every audit event, as a named type.

What a release has stored opens in every later one, so a field is never renamed or dropped, and a
new one has a default. Audit events and a graph's files each carry their format version. All other
records have that of the folder, `folder.FORMAT`, which is checked before any is read.

A record is replaced atomically, or grows by whole lines. No sandbox can see this folder.
"""
