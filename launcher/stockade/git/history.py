"""Were these bytes committed under this name?

A sandbox can rewrite any object file, and git does not check most objects as it reads them. So each
step, from a tip recorded before the run down to the file, is checked against its hash here.
"""

import os
import re
from collections.abc import Iterable

from stockade.git.command import GitError
from stockade.git.store import Store, lines

_SECONDS = 2  # a planted pipe can stall git, and a suspect file is waiting for the answer


class History:
    """The verified files of the newest commits that some tips reach."""

    def __init__(self, store: Store, tips: set[str], depth: int) -> None:
        self._store = store
        self._tips = tips
        self._depth = depth
        self.failure = ""  # once git has failed, nothing counts as committed
        self._trees: dict[str, set[str]] = {}  # every version of a folder
        self._objects: dict[str, bytes] = {}

    def has(self, path: str, content: bytes) -> bool:
        return bool(self.among([(path, content)]))

    def among(self, files: Iterable[tuple[str, bytes]]) -> list[str]:
        """Those that it has. Git is called for each level of folders, not for each file."""
        blobs = {path: self._store.object_id(b"blob", content) for path, content in files}
        if not (self._tips and blobs):
            return []
        said = self._ask("cat-file", "--batch-check", data=lines(blobs.values())).decode()
        missing = set(re.findall(r"(\w+) missing", said))
        paths = [path for path, blob in blobs.items() if blob not in missing]
        self._load_folders(paths)
        return [path for path in paths if blobs[path] in self._versions(path, b"100")]

    def _load_folders(self, paths: list[str]) -> None:
        """From the top down, without recursion: a sandbox chooses the depth."""
        parts = [path.split("/") for path in paths]
        for depth in range(max(map(len, parts), default=0)):
            level = {"/".join(names[:depth]) for names in parts if depth < len(names)}
            new = {each: self._versions(each, b"40000") for each in level - self._trees.keys()}
            self._trees |= new
            self._load(set().union(*new.values()))

    def _ask(self, *arguments: str, data: bytes) -> bytes:
        try:
            return b"" if self.failure else self._store.run(*arguments, data=data, seconds=_SECONDS)
        except GitError as error:
            self.failure = str(error)
            return b""

    def _load(self, names: Iterable[str]) -> None:
        wanted = lines(name for name in names if name not in self._objects)
        output = wanted and self._ask("cat-file", "--batch", data=wanted)
        position = 0
        while (end := output.find(b"\n", position)) > 0:
            name, kind, *size = output[position:end].split()
            position = end + 1
            if size:
                content = output[position : position + int(size[0])]
                position += len(content) + 1
                if self._store.object_id(kind, content) == name.decode():
                    self._objects[name.decode()] = content

    def _root_trees(self) -> set[str]:
        options = (f"--max-count={self._depth}", "--ignore-missing", "--stdin")
        hint = self._ask("rev-list", *options, data=lines(self._tips))
        self._load({*self._tips, *hint.decode().split()})
        trees, seen, pending = set(), set(self._tips), list(self._tips)
        while pending:
            header = self._objects.get(pending.pop(), b"").partition(b"\n\n")[0].decode("latin-1")
            for key, name in re.findall(r"(?m)^(tree|parent|object) ([0-9a-f]+)$", header):
                if key == "tree":
                    trees.add(name)
                elif name not in seen:
                    seen.add(name)
                    pending.append(name)
        return trees

    def _versions(self, path: str, mode: bytes) -> set[str]:
        if not path:
            return self._root_trees()
        folder, name = os.path.split(path)
        entry = re.compile(rb"([0-7]+) ([^\0]+)\0(.{%d})" % (len(min(self._tips)) // 2), re.DOTALL)
        wanted = os.fsencode(name)
        return {
            target.hex()
            for tree in self._trees[folder]
            if wanted + b"\0" in (content := self._objects.get(tree, b""))
            for kind, found, target in entry.findall(content)
            if found == wanted and kind.startswith(mode)
        }
