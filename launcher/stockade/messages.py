"""What Stockade says. File and host names may come from a sandbox, so all text is escaped."""

import sys
from contextlib import suppress


def printable(text: str) -> str:
    """One line that cannot move the cursor, change a colour or reorder what is shown."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def in_ascii(text: str) -> str:
    """For a line of a protocol."""
    return ascii(text)[1:-1].replace("\\'", "'")


def say(message: str, *details: str) -> None:
    """Speak on standard error: in `run`, standard output is the command's alone."""
    lines = [f"stockade: {printable(message)}", *(f"  {printable(d)}" for d in details)]
    # A closed terminal must not replace the command's exit status with a traceback.
    with suppress(OSError):
        print(*lines, sep="\n", file=sys.stderr, flush=True)
