"""What Stockade says. File and host names may come from a sandbox, so all text is escaped."""

import sys
from contextlib import suppress

# Python calls these printable, yet they show as nothing, and a run of them can spell a message.
_INVISIBLE = frozenset(
    map(
        chr,
        (
            *(0x034F, 0x115F, 0x1160, 0x17B4, 0x17B5, 0x2800, 0x3164, 0xFFA0),
            *(*range(0x180B, 0x1810), *range(0xFE00, 0xFE10), *range(0xE0100, 0xE01F0)),
        ),
    )
)


def is_printable(text: str) -> bool:
    return text.isprintable() and (text.isascii() or _INVISIBLE.isdisjoint(text))


def printable(text: str) -> str:
    """One line that cannot move the cursor, change a colour, or reorder or hide what is shown."""
    if is_printable(text):
        return text
    return "".join(c if is_printable(c) else ascii(c)[1:-1] for c in text)


def in_ascii(text: str) -> str:
    """For a line of a protocol."""
    return ascii(text)[1:-1].replace("\\'", "'")


def say(message: str, *details: str) -> None:
    """Speak on standard error: in `run`, standard output is the command's alone."""
    lines = [f"stockade: {printable(message)}", *(f"  {printable(d)}" for d in details)]
    # A closed terminal must not replace the command's exit status with a traceback.
    with suppress(OSError):
        print(*lines, sep="\n", file=sys.stderr, flush=True)
