"""The output of a detached run, as a terminal that attaches later needs it. No I/O."""

import re

from stockade.run.screen import Screen

KEPT_BYTES = 1 << 20  # at least, and at most twice as many

# What a terminal answers or acts on. Played again, it would be typed at the program, ring, or set
# the clipboard. Titles and links stay.
_NOT_AGAIN = re.compile(
    rb"(\x1b\][0128];[^\a\x1b]*(?:\a|\x1b\\))"
    rb"|\x1b[\]P_^X][^\a\x1b]*(?:\a|\x1b\\)"
    rb"|\x1b\[(?:[?>=]?[0-9;]*(?:[cntx]|\$p)|>[0-9]*q|\?[0-9;]*[mu])|\x1bZ|[\a\x05]"
)
# Some programs give up unless the terminal tells them these.
_ANSWERS = {b"6n": b"\x1b[1;1R", b"5n": b"\x1b[0n", b"c": b"\x1b[?62c", b"0c": b"\x1b[?62c"}
_QUERY = re.compile(rb"\x1b\[(%s)" % b"|".join(_ANSWERS))


def without_effects(output: bytes) -> bytes:
    return _NOT_AGAIN.sub(rb"\1", output)


def answers(output: bytes) -> bytes:
    """What a plain terminal would type in reply."""
    return b"".join(map(_ANSWERS.__getitem__, _QUERY.findall(output)))


class Scrollback:
    """Positions count from the run's first byte."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._before = Screen()  # the modes that the dropped output had set
        self._start = 0

    @property
    def end(self) -> int:
        return self._start + len(self._data)

    def add(self, data: bytes) -> bool:
        """Returns whether old output was dropped."""
        self._data += data
        if len(self._data) <= 2 * KEPT_BYTES:
            return False
        cut = len(self._data) - KEPT_BYTES
        cut = self._data.rfind(b"\n", cut - 4096, cut) + 1 or cut
        self._before.feed(bytes(self._data[:cut]))
        del self._data[:cut]
        self._start += cut
        return True

    def whole(self) -> bytes:
        return self._before.redo() + bytes(self._data)

    def since(self, position: int, size: int) -> bytes | None:
        """None if that has been dropped."""
        offset = position - self._start
        return bytes(self._data[offset : offset + size]) if offset >= 0 else None
