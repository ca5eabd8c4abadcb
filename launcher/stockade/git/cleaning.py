"""Has `git clean` and `git stash -u` inside pass over an untracked file that they cannot remove.

A stash would fail on it half-way. Each ignore list ends with such files as comments, which the
watcher lifts only while one of those commands runs: any other should see them as it does outside.
"""

import re
from collections.abc import Iterable

LISTS = "/run/stockade/gitignore"  # how the path of each begins
_HEADING = b"# Ignored only by git clean and git stash:"


def cleans(command: str, argv: list[str]) -> bool:
    """Not the plain stash that a merge makes first: the merge would overwrite what is ignored."""
    untracked = (re.fullmatch(r"-[a-z]*u.*|--i.*", word) for word in argv)
    return command == "clean" or (command == "stash" and any(untracked))


def ending(lines: Iterable[bytes]) -> bytes:
    """Each of the lines begins with a slash, which makes way for the comment's sign."""
    return _HEADING + b"\n" + b"".join(b"#" + line[1:] for line in lines)


def lifted(content: bytes) -> bytes:
    """As long as before, since git gives up on a list that shrinks while it reads."""
    start, heading, rest = content.rpartition(_HEADING)
    return start + heading + rest.replace(b"\n#", b"\n/")
