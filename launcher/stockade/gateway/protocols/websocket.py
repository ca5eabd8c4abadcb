"""A WebSocket client's frames (RFC 6455).

Not wsproto: each frame must be passed on as it came, and wsproto does not say where one ends.
"""

from stockade.typed import NamedTuple

_MAX_BYTES = 16 * 1024 * 1024


class Frame(NamedTuple):
    """A whole frame as it was sent, and its payload unmasked."""

    raw: bytes
    payload: bytes


class Parser:
    """Cuts a stream into frames. ValueError for one that is compressed, unmasked or too large."""

    def __init__(self) -> None:
        self._held = bytearray()

    def feed(self, data: bytes) -> list[Frame]:
        self._held += data
        frames = []
        while len(held := self._held) >= 2:
            size, start = held[1] & 127, {126: 4, 127: 10}.get(held[1] & 127, 2)
            size = int.from_bytes(held[2:start]) if start > 2 else size
            if held[0] & 0x70 or not held[1] & 128 or size > _MAX_BYTES:
                raise ValueError("a WebSocket frame cannot be searched for private content")
            if len(held) < (end := start + 4 + size):
                break
            key = (held[start : start + 4] * (size // 4 + 1))[:size]
            payload = int.from_bytes(held[start + 4 : end]) ^ int.from_bytes(key)
            frames.append(Frame(bytes(held[:end]), payload.to_bytes(size)))
            del held[:end]
        return frames
