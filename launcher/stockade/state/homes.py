"""What is stored beside a private home: the mount points that Stockade has made in it."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress

from stockade.typed import NamedTuple

MOUNT_POINTS = "mount-points.jsonl"


class MountPoint(NamedTuple):
    """An empty file or folder, or a link, that is no work of the agent's."""

    path: str  # from the home, with a leading slash
    link: str  # a link's text, and otherwise empty

    def line(self) -> str:
        return json.dumps(self) + "\n"


def mount_points(lines: Iterable[str]) -> Iterator[MountPoint]:
    for line in lines:
        with suppress(ValueError):  # cut short by a full disk
            path, link = json.loads(line)
            yield MountPoint(path, link)
