"""Git LFS's pointers and object store, as its specification gives them. It never runs git-lfs."""

import hashlib
import os
import re
import shutil
from contextlib import suppress

from stockade.fs import tree
from stockade.git.repos import Repo

OBJECTS = "lfs/objects"
_HEADING = "version https://git-lfs.github.com/spec/v1\n"
_POINTER = re.escape(_HEADING).encode() + rb"oid sha256:([0-9a-f]{64})\nsize [0-9]+\n"


def digest(path: str) -> str:
    with open(tree.open_file(path), "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def name_of(oid: str) -> str:
    return f"{OBJECTS}/{oid[:2]}/{oid[2:4]}/{oid}"


def pointer(oid: str, size: int) -> bytes:
    return f"{_HEADING}oid sha256:{oid}\nsize {size}\n".encode()


def is_pointer(content: bytes) -> bool:
    return bool(re.fullmatch(_POINTER, content))


def named_by(content: bytes) -> str | None:
    """The id in a pointer, also in one that has more lines."""
    found = len(content) <= 1024 and re.search(rb"(?m)^oid sha256:([0-9a-f]{64})\r?$", content)
    return found[1].decode() if found else None


def pointed_at(repo: Repo, content: bytes) -> str | None:
    """The stored object that a pointer names, if it is there and whole."""
    if found := re.fullmatch(_POINTER, content):
        path = f"{repo.common}/{name_of(oid := found[1].decode())}"
        with suppress(FileNotFoundError, NotADirectoryError):
            return path if digest(path) == oid else None
    return None


def store(repo: Repo, oid: str, source: str) -> None:
    """For a file whose digest has been checked."""
    path = repo.common
    for step in name_of(oid).split("/")[:-1]:
        with suppress(FileExistsError), tree.reach(path := f"{path}/{step}") as name:
            os.mkdir(name)
    if not tree.status(f"{path}/{oid}"):
        with tree.reach(f"{path}/{oid}") as name, open(tree.open_file(source), "rb") as old:
            draft = f"{name}.{os.urandom(4).hex()}"
            try:
                with open(draft, "xb") as new:
                    shutil.copyfileobj(old, new)
                os.rename(draft, name)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft)
