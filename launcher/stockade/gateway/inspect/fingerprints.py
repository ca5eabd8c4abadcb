"""Fingerprints: the short excerpts by which a private file is recognised."""

from collections.abc import Iterator

from stockade.policy.model import SHORTEST_PRIVATE

_LINE = 16  # a shorter line is too likely to turn up by chance
_EXCERPT = 64
_WORD = 8


def of(content: bytes) -> list[bytes]:
    found = [
        excerpt for excerpt in _cut(content) if len(excerpt) >= _LINE and len(set(excerpt)) >= 8
    ]
    whole = content.strip()[:_EXCERPT]
    return found or [whole] * (len(whole) >= SHORTEST_PRIVATE)


def _cut(content: bytes) -> Iterator[bytes]:
    """Each line, a long one in parts, and short ones joined with their neighbours."""
    short = b""
    for line in content.splitlines(keepends=True):
        text = line.strip()
        if len(text) < _LINE:
            short += line
        if len(text) >= _LINE or len(short) >= 2 * _LINE:
            yield short.strip()[:_EXCERPT]
            short = b""
        yield from (text[at : at + _EXCERPT] for at in range(0, len(text), _EXCERPT))
    yield short.strip()[:_EXCERPT]


class Index:
    """Finds any of many fingerprints in one pass.

    Wherever an excerpt of 15 bytes or more lies, one of its first eight words is aligned.
    So one pass over the aligned words of the data finds the few excerpts worth looking for.
    """

    def __init__(self, excerpts: dict[bytes, str]) -> None:
        self._excerpts = excerpts
        self._short = [excerpt for excerpt in excerpts if len(excerpt) < _LINE]
        self._by_word: dict[int, list[bytes]] = {}
        for excerpt in excerpts.keys() - self._short:
            for at in range(_WORD):
                word = memoryview(excerpt[at : at + _WORD]).cast("Q")[0]
                self._by_word.setdefault(word, []).append(excerpt)

    def find(self, data: bytes) -> str | None:
        """The file that some of the data comes from."""
        words = memoryview(data)[: len(data) - len(data) % _WORD].cast("Q")
        likely = {
            excerpt for word in self._by_word.keys() & words for excerpt in self._by_word[word]
        }
        return next((self._excerpts[p] for p in (*self._short, *likely) if p in data), None)
