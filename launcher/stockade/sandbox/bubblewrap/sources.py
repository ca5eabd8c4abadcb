"""Opens what each mount shows, so that the checks can tell if it was replaced meanwhile."""

import os
import stat
from contextlib import ExitStack

from stockade.errors import StockadeError
from stockade.plan.model import Mount


def open_real(path: str) -> int:
    """Open a path that the plan resolved, and make sure that it still holds no link."""
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    link = stat.S_ISLNK(os.fstat(descriptor).st_mode)
    if link or os.readlink(f"/proc/self/fd/{descriptor}") != path:
        os.close(descriptor)
        raise StockadeError(f"{path} changed while the sandbox was starting", hint="try again")
    return descriptor


class Sources:
    """The open source of each mount, which bubblewrap gets by its descriptor."""

    def __init__(self, folder: str, stack: ExitStack) -> None:
        self._folder = folder
        self._stack = stack
        self._stored: dict[bytes | None, str] = {}
        self._links: dict[str, str] = {}
        self._open: dict[object, int] = {}

    def _key(self, mount: Mount) -> object:
        return (mount.source, mount.public) if mount.source else mount.content

    def put(self, mount: Mount, descriptor: int) -> None:
        self._stack.callback(os.close, descriptor)
        self._open[self._key(mount)] = descriptor

    def descriptor(self, mount: Mount) -> int:
        if self._key(mount) not in self._open:
            path = mount.source or self.stored(mount.content)
            self.put(mount, open_real(path))
        return self._open[self._key(mount)]

    def name(self, mount: Mount) -> str:
        return f"/proc/self/fd/{self.descriptor(mount)}"

    def status(self, mount: Mount) -> os.stat_result:
        """A large plan has more binds than a process may have descriptors, so none is kept."""
        if self._key(mount) in self._open or not mount.source:
            return os.fstat(self.descriptor(mount))
        descriptor = open_real(mount.source)
        try:
            return os.fstat(descriptor)
        finally:
            os.close(descriptor)

    def path(self, mount: Mount) -> str:
        """Where a bind's source is now."""
        return os.readlink(self.name(mount)) if self._key(mount) in self._open else mount.source

    @property
    def descriptors(self) -> list[int]:
        return list(self._open.values())

    def link(self, text: str) -> str:
        """A symbolic link of this run with that text."""
        if text not in self._links:
            os.symlink(text, path := os.path.join(self._folder, f"mounted-{os.urandom(4).hex()}"))
            self._stack.callback(os.unlink, path)
            self._links[text] = path
        return self._links[text]

    def stored(self, content: bytes | None) -> str:
        """A file of this run with that content."""
        if content not in self._stored:
            path = os.path.join(self._folder, f"mounted-{os.urandom(4).hex()}")
            with open(path, "xb") as file:
                self._stack.callback(os.unlink, path)
                file.write(content or b"")
                mode = 0o555 if content and content.startswith(b"#!") else 0o444
                os.fchmod(file.fileno(), 0 if content is None else mode)
            self._stored[content] = path
        return self._stored[content]
