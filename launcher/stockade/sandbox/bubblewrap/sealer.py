"""Does what bubblewrap leaves undone to the mounts. The host's later ones would be writable."""

import os
import socket
from collections.abc import Sequence
from contextlib import suppress

from stockade.errors import StockadeError
from stockade.linux import kernel
from stockade.linux.children import Child
from stockade.plan.model import Mount, Type
from stockade.sandbox.bubblewrap import faults, root
from stockade.sandbox.bubblewrap.attach import attach
from stockade.sandbox.bubblewrap.sources import Sources
from stockade.typed import TYPE_CHECKING

if TYPE_CHECKING:
    from stockade.sandbox.bubblewrap.bulk import Split


class Sealer:
    """Its process forks while the gate starts, and changes nothing until `begin`."""

    def __init__(
        self,
        mounts: Sequence[Mount],
        parts: "Split | None",
        sources: Sources,
        init: int,
        namespace: int,
    ) -> None:
        as_root = os.getuid() == 0  # in the sandbox's user namespace, anyone may seem to be
        self._channel, far = socket.socketpair()

        def seal() -> None:
            private = root.private_in_proc(init) if as_root else []
            if not far.recv(1):
                return
            if parts:
                from stockade.sandbox.bubblewrap import bulk

                bulk.attach(parts, sources, namespace)
            if redirects := [mount for mount in mounts if mount.type is Type.REDIRECT]:
                attach(redirects, sources, namespace)
            else:
                kernel.enter(namespace)
            kernel.mount("", "/", kernel.MS_REC | kernel.MS_PRIVATE)
            if as_root:
                root.seal_kernel_files(mounts, private)
            far.send(b"!")  # its exit takes longer than all of that

        with far:
            self._child = Child("sealing the mounts", seal, [namespace, far.fileno()])

    def begin(self) -> None:
        with suppress(ConnectionError):  # `wait` says what became of it
            self._channel.send(b"!")

    def wait(self) -> None:
        with suppress(ConnectionError):
            if self._channel.recv(1):
                return
        self._child.status()
        failure = self._child.last_words() or "it gave no reason"
        hint = "start Stockade as an ordinary user" if os.getuid() == 0 else faults.ASK_DOCTOR
        raise StockadeError(f"cannot seal the sandbox's mounts: {failure}", hint=hint)

    def close(self) -> None:
        self._channel.close()
        self._child.stop()
