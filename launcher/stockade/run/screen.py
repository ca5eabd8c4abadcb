"""Follows the modes that a program's output sets, to undo them and to set them again. No I/O."""

import re

# DEC private modes, with the state that a shell expects: cursor keys, reverse video, origin, line
# wrap, cursor, keypad, mouse and focus reports, alternate screens, paste, held output, reports.
_DEFAULTS = dict.fromkeys((1, 5, 6, 9, 47, 66, 69, 1047, 1049, 2004, 2026, 2031, 2048), b"l")
_DEFAULTS |= dict.fromkeys((1000, 1001, 1002, 1003, 1004, 1005, 1006, 1015, 1016), b"l")
_DEFAULTS |= {7: b"h", 25: b"h"}
_SCREENS = (47, 1047, 1049)
_SEQUENCE = re.compile(
    rb"\x1b(?:\[([?<=>]?)([0-9;:]{0,64})( ?[hlmqru])|(\([^\x1b]|[=>c\\\]P_^X]))|([\a\x0e\x0f])"
)
_UNFINISHED = re.compile(rb"\x1b(?:\(|\[[?<=>]?[0-9;:]{0,64} ?)?\Z")
_PLAIN_AGAIN = re.compile(rb"(?:(?:0*|2[2-9]|[345]9)(?:;|\Z))+")
_MAX_PUSHES = 64


class Screen:
    """What a terminal's state has come to, as far as it differs from a shell's."""

    def __init__(self) -> None:
        self._tail = b""
        self._in_string = False  # a title or the like, which swallows text until it is ended
        self._undo: dict[object, bytes] = {}
        self._redo: dict[object, bytes] = {}
        self._sequence = b""  # the one that is being read
        self._keyboards: list[list[bytes]] = [[], []]  # each screen has a stack of these modes
        self._alternate = False

    def feed(self, data: bytes) -> None:
        data = self._tail + data
        for found in _SEQUENCE.finditer(data):
            private, numbers, final, simple, control = found.groups()
            self._sequence = found[0]
            if final:
                self._in_string = False
                self._control_sequence(private + final, numbers)
            else:
                self._simple(simple or control)
        unfinished = _UNFINISHED.search(data[-70:])
        self._tail = unfinished[0] if unfinished else b""

    def _set(self, key: object, undo: bytes, *, needed: object) -> None:
        if needed:
            self._undo[key], self._redo[key] = undo, self._sequence
        else:
            self._undo.pop(key, None)

    def _simple(self, code: bytes) -> None:
        self._in_string = code in b"]P_^X" or (self._in_string and code in b"\x0e\x0f")
        if code == b"c":
            self._undo, self._alternate, self._keyboards = {}, False, [[], []]
        elif code in b"=>":
            self._set("keypad", b"\x1b>", needed=code == b"=")
        elif code in b"\x0e\x0f":
            self._set("shift", b"\x0f", needed=code == b"\x0e")
        elif code.startswith(b"("):
            self._set("letters", b"\x1b(B", needed=code != b"(B")

    def _control_sequence(self, kind: bytes, text: bytes) -> None:
        if kind == b"m":
            self._set("style", b"\x1b[m", needed=not _PLAIN_AGAIN.fullmatch(text))
            return
        numbers = [int(number or 0) for number in re.split(b"[;:]", text)]
        if kind in (b"?h", b"?l"):
            for mode in filter(_DEFAULTS.__contains__, numbers):
                undo = b"\x1b[?%d%s" % (mode, _DEFAULTS[mode])
                self._sequence = b"\x1b[?%d%s" % (mode, kind[1:])
                self._set(mode, undo, needed=kind[1:] != _DEFAULTS[mode])
                if mode in _SCREENS:
                    self._alternate = kind == b"?h"
        elif kind in (b"h", b"l") and 4 in numbers:
            self._set("insert", b"\x1b[4l", needed=kind == b"h")
        elif kind == b"r":  # resetting the scroll region moves the cursor
            self._set("region", b"\x1b7\x1b[r\x1b8", needed=any(numbers))
        elif kind == b" q":
            self._set("cursor", b"\x1b[0 q", needed=numbers[0])
        elif kind == b">m" and numbers[0] == 4:
            self._set("other keys", b"\x1b[>4m", needed=any(numbers[1:]))
        elif kind == b"=u":
            self._set("keyboard", b"\x1b[=0u", needed=numbers[0])
        elif kind == b">u" and len(self._keyboards[self._alternate]) < _MAX_PUSHES:
            self._keyboards[self._alternate].append(self._sequence)
        elif kind == b"<u":
            del self._keyboards[self._alternate][-(numbers[0] or 1) :]

    @property
    def alternate(self) -> bool:
        return self._alternate

    def redo(self) -> bytes:
        """What sets the modes again after `undo`."""
        main, alternate = map(b"".join, self._keyboards)
        screens = b"".join(self._redo[mode] for mode in _SCREENS if mode in self._undo)
        others = b"".join(self._redo[key] for key in self._undo if key not in _SCREENS)
        # Setting a scroll region moves the cursor.
        if "region" in self._undo:
            others = others.replace(self._redo["region"], b"\x1b7%s\x1b8" % self._redo["region"])
        return main + screens + alternate * self._alternate + others + self._tail

    def undo(self) -> bytes:
        """Empty for a program that has tidied up after itself."""
        cancel = b"\x18\x1b\\" * bool(self._in_string or self._tail)
        main, alternate = (b"\x1b[<%du" % len(s) if s else b"" for s in self._keyboards)
        screens = b"".join(self._undo.get(mode, b"") for mode in _SCREENS)
        others = b"".join(undo for key, undo in self._undo.items() if key not in _SCREENS)
        style = b"\x1b[m" * bool(screens and "style" not in self._undo)
        return cancel + alternate * self._alternate + screens + main + others + style
