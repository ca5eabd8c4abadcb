"""The pieces by which a private file is recognised, and a search for all of them at once."""

from collections.abc import Iterator

from stockade.policy.model import SHORTEST_PRIVATE

_LINE = 16  # a shorter line is too likely to turn up by chance
_PIECE = 64
_WORD = 8


def of(content: bytes) -> list[bytes]:
    found = [piece for piece in _cut(content) if len(piece) >= _LINE and len(set(piece)) >= 8]
    whole = content.strip()[:_PIECE]
    return found or [whole] * (len(whole) >= SHORTEST_PRIVATE)


def _cut(content: bytes) -> Iterator[bytes]:
    """Each line, a long one in parts, and short ones joined with their neighbours."""
    short = b""
    for line in content.splitlines(keepends=True):
        text = line.strip()
        if len(text) < _LINE:
            short += line
        if len(text) >= _LINE or len(short) >= 2 * _LINE:
            yield short.strip()[:_PIECE]
            short = b""
        yield from (text[at : at + _PIECE] for at in range(0, len(text), _PIECE))
    yield short.strip()[:_PIECE]


class Index:
    """Wherever a piece of 15 bytes or more lies, one of its first eight words is aligned.

    So one pass over the aligned words of the data finds the few pieces worth looking for.
    """

    def __init__(self, pieces: dict[bytes, str]) -> None:
        self._pieces = pieces
        self._short = [piece for piece in pieces if len(piece) < _LINE]
        self._by_word: dict[int, list[bytes]] = {}
        for piece in pieces.keys() - self._short:
            for at in range(_WORD):
                word = memoryview(piece[at : at + _WORD]).cast("Q")[0]
                self._by_word.setdefault(word, []).append(piece)

    def find(self, data: bytes) -> str | None:
        """The file that some of the data comes from."""
        words = memoryview(data)[: len(data) - len(data) % _WORD].cast("Q")
        likely = {piece for word in self._by_word.keys() & words for piece in self._by_word[word]}
        return next((self._pieces[p] for p in (*self._short, *likely) if p in data), None)
