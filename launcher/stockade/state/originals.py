"""Copies of files as a run found them, filed by name and stamp.

Each batch is one file: a line of JSON that lists the copies, and then their bytes.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress

from stockade.fs.files import write_atomically

Key = tuple[str | int, ...]  # a name, and its stamp without the ctime


class Originals:
    """Those of one layer. It does not see what another process adds later."""

    def __init__(self, layer_folder: str) -> None:
        self._folder = f"{layer_folder}/originals"
        self._places: dict[Key, tuple[str, int, int]] = {}
        with suppress(FileNotFoundError):
            for name in os.listdir(self._folder):
                if name.endswith(".batch"):
                    self._index(f"{self._folder}/{name}")

    def _index(self, path: str) -> None:
        with open(path, "rb") as file:
            position = len(heading := file.readline())
        # A crash can leave it empty. Its originals then count as not known.
        for *key, size in json.loads(heading) if heading.endswith(b"\n") else ():
            self._places[tuple(key)] = path, position, size
            position += size

    def __contains__(self, key: Key) -> bool:
        return key in self._places

    def get(self, key: Key) -> bytes | None:
        if key not in self._places:
            return None
        path, position, size = self._places[key]
        descriptor = os.open(path, os.O_RDONLY)
        try:
            content = os.pread(descriptor, size, position)
        finally:
            os.close(descriptor)
        return content if len(content) == size else None

    def add(self, copies: Mapping[Key, bytes]) -> None:
        if copies:
            heading = json.dumps([[*key, len(content)] for key, content in copies.items()])
            path = f"{self._folder}/{os.urandom(6).hex()}.batch"
            write_atomically(path, b"".join((heading.encode(), b"\n", *copies.values())))
            self._index(path)
