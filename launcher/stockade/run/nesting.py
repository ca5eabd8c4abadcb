"""What a sandbox that may nest can do to covered paths, and how that is noticed.

The kernel keeps a mount point in place only against a namespace that has the mount. A process can
make one that has none, and remove or rename the point through a folder that it had opened before.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from stockade.fs.paths import enclosing
from stockade.plan.model import Plan, Type
from stockade.state.events import Notice

_WHY = "removed or moved during the run, which a sandbox that may nest can do"


def _folder_of(path: str) -> tuple[int, int] | None:
    """None if the path is absent. The file itself changes with each save on the host."""
    with suppress(OSError):
        os.lstat(path)
        return (found := os.stat(os.path.dirname(path))).st_dev, found.st_ino
    return None


@contextmanager
def noticing_moves(plan: Plan, record: Callable[[Notice], None]) -> Iterator[None]:
    shown = {mount.target: mount for mount in plan.mounts if not mount.buried}
    before = {
        path: _folder_of(path)
        for path, mount in shown.items()
        if not mount.direct and mount.type is not Type.LINK
        if (base := enclosing(os.path.dirname(path), shown)) and shown[base].direct
    }
    try:
        yield
    finally:
        for path, folder in before.items():
            if folder and _folder_of(path) != folder:
                record(Notice(path, _WHY))
