"""Opens what each mount shows. From here on a rename or a new link changes nothing."""

import os
import stat
from contextlib import ExitStack

from stockade.errors import StockadeError
from stockade.files import write_atomically
from stockade.plan.model import Mount, Type
from stockade.state import State, digest


def open_real(path: str) -> int:
    """Open a path that the plan resolved, and make sure that it still holds no link."""
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    link = stat.S_ISLNK(os.fstat(descriptor).st_mode)
    if link or os.readlink(f"/proc/self/fd/{descriptor}") != path:
        os.close(descriptor)
        raise StockadeError(f"{path} changed while the sandbox was starting", hint="try again")
    return descriptor


class Sources:
    def __init__(self, state: State, stack: ExitStack) -> None:
        self._state = state
        self._stack = stack
        self._open: dict[object, int] = {}

    def _key(self, mount: Mount) -> object:
        return (mount.source, mount.public) if mount.type is Type.BIND else mount.content

    def put(self, mount: Mount, descriptor: int) -> None:
        self._stack.callback(os.close, descriptor)
        self._open[self._key(mount)] = descriptor

    def descriptor(self, mount: Mount) -> int:
        if self._key(mount) not in self._open:
            path = mount.source if mount.type is Type.BIND else self._stored(mount.content)
            self.put(mount, open_real(path))
        return self._open[self._key(mount)]

    @property
    def descriptors(self) -> list[int]:
        return list(self._open.values())

    def _stored(self, content: bytes | None) -> str:
        """Files are kept by content and never replaced: parallel runs have them mounted."""
        path = self._state.join("files", "unreadable" if content is None else digest(content))
        if not os.path.exists(path):
            mode = 0 if content is None else 0o444
            write_atomically(path, content or b"", mode=mode, replace=False)
        return path
