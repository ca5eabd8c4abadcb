"""Reads /proc/PID/mountinfo (see proc(5))."""

import os
import re

from stockade.typed import NamedTuple


class Entry(NamedTuple):
    """One mount."""

    number: int
    device: str
    root: str  # the path within its filesystem
    target: str
    options: tuple[str, ...]
    filesystem: str
    follows: bool  # mounts that are made elsewhere appear below it too

    @property
    def writable(self) -> bool:
        return "rw" in self.options


def _unescape(field: bytes) -> str:
    if b"\\" in field:
        field = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), field)
    return os.fsdecode(field)


def read(process: int | str) -> list[Entry]:
    with open(f"/proc/{process}/mountinfo", "rb") as file:
        return reread(file.fileno())


def reread(descriptor: int) -> list[Entry]:
    """An open table stays readable after its process has gone."""
    with open(descriptor, "rb", closefd=False) as file:
        file.seek(0)
        rows = [line.split(b" ") for line in file]
    return [
        Entry(
            int(row[0]),
            row[2].decode(),
            _unescape(row[3]),
            _unescape(row[4]),
            tuple(row[5].decode().split(",")),
            os.fsdecode(row[row.index(b"-", 6) + 1]),
            row[6] != b"-",
        )
        for row in rows
    ]


def number_of(descriptor: int) -> int:
    """The mount that an open path is on."""
    with open(f"/proc/self/fdinfo/{descriptor}", "rb", buffering=0) as file:
        return int(file.read().partition(b"mnt_id:")[2].split()[0])
