"""A machine that has booted and waits for its folders. It is saved once, and woken for each run.

Runs of every policy share it, so no run's sandbox has a part in making it or a way to its file.
"""

import json
import os
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from stockade.errors import StockadeError
from stockade.fs.files import write_atomically
from stockade.host.untrusted import Untrusted
from stockade.linux import kernel
from stockade.linux.children import Child
from stockade.sandbox import guest
from stockade.sandbox.handle import Starter
from stockade.sandbox.vm import initrd
from stockade.state.folder import State, digest
from stockade.typed import NamedTuple

_PREFIX = "snapshot-"
_KEPT = 4  # each takes some 100 MB
_SYSTEM = ("/usr", "/lib", "/lib64", "/etc/ld.so.cache")
_BYTES_A_SECOND = 1 << 40  # or QEMU would spare a network


class Recipe(NamedTuple):
    """All that a snapshot depends on."""

    argv: Sequence[str]
    kernel: str  # as installed
    image: str  # what of it boots
    initrd: bytes


class Snapshot:
    """It is held open, so another run may remove it."""

    def __init__(self, path: str) -> None:
        self._path, self._file = path, os.open(path, os.O_RDONLY)
        os.utime(self._file)

    def wake(self, machine: Starter, name: str, share: str, stack: ExitStack) -> None:
        """`share` is the tag of the one that holds the rest of the boot archive."""
        (keys, keyboard), (stream, streaming) = os.pipe(), os.pipe()
        stack.callback(os.close, keyboard)
        stack.callback(os.close, keys)  # or a machine that has died would break the pipe
        machine.send(descriptors=(keys, stream))

        def feed() -> None:
            while os.sendfile(streaming, self._file, None, 1 << 20):
                pass

        feeder = Child("reading the snapshot", feed, [self._file, streaming])
        for descriptor in (self._file, stream, streaming):
            os.close(descriptor)
        try:
            guest.wait_for(initrd.ASLEEP, machine.answers.fileno(), name)
        except StockadeError:
            with suppress(FileNotFoundError):
                os.unlink(self._path)  # in case it is damaged
            raise
        finally:
            feeder.stop()
        os.write(keyboard, f"\n{time.time():.0f} {share}\n".encode())


def find(recipe: Recipe, untrusted: Untrusted, state: State) -> Snapshot | None:
    """Makes it if need be. Without one, the machine boots."""
    sources = map(os.stat, (recipe.argv[0], recipe.kernel))
    key = (recipe.argv, [(each.st_ino, each.st_ctime_ns) for each in sources])
    name = digest(repr((key, recipe.image == recipe.kernel, digest(recipe.initrd))))
    path = state.join("cache", _PREFIX + name)
    with suppress(OSError, ValueError, StockadeError):
        if not os.path.exists(path):
            write_atomically(path, _make(recipe, untrusted.require("bwrap", "bubblewrap")))
            _remove_oldest(state.join("cache"))
        return Snapshot(path)
    return None


def _remove_oldest(folder: str) -> None:
    with suppress(FileNotFoundError):  # another run is at it too
        saved = [entry for entry in os.scandir(folder) if entry.name.startswith(_PREFIX)]
        for entry in sorted(saved, key=lambda entry: entry.stat().st_mtime)[:-_KEPT]:
            os.unlink(entry.path)


def _make(recipe: Recipe, bwrap: str) -> bytes:
    """QEMU has no network here, and sees only its own files and the system's, read-only."""
    import subprocess

    with ExitStack() as stack:
        archive = stack.enter_context(open(kernel.memfd_create("stockade"), "w+b", 0))
        os.pwrite(archive.fileno(), recipe.initrd, 0)
        monitor, far = map(stack.enter_context, socket.socketpair())
        words = [bwrap, "--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--dev", "/dev"]
        for path in (*_SYSTEM, os.path.dirname(os.path.dirname(recipe.argv[0]))):
            words += ("--ro-bind-try", path, path)
        words += ("--ro-bind", recipe.image, f"{initrd.FOLDER}/kernel")
        words += ("--ro-bind-data", str(archive.fileno()), f"{initrd.FOLDER}/initrd")
        words += ("--chdir", "/", *recipe.argv, "-chardev", f"socket,id=qmp,fd={far.fileno()}")
        # Without its state, it runs as soon as it is loaded.
        words += ("-mon", "qmp,mode=control", "-global", "migration.store-global-state=off")
        qemu = subprocess.Popen(
            words,
            env={},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=(archive.fileno(), far.fileno()),
            start_new_session=True,
        )
        stack.enter_context(qemu)
        stack.callback(qemu.kill)
        far.close()
        assert qemu.stdout
        guest.wait_for(initrd.ASLEEP, qemu.stdout.fileno(), "QEMU")
        return _save(monitor, stack)


def _save(monitor: socket.socket, stack: ExitStack) -> bytes:
    near, far = map(stack.enter_context, socket.socketpair())
    for each in (monitor, near):
        each.settimeout(guest.BOOT_SECONDS)
    replies = stack.enter_context(monitor.makefile("rb"))

    def ask(command: str, arguments: object = None, *passed: int) -> dict[str, object]:
        request = {"execute": command, "arguments": arguments or {}}
        socket.send_fds(monitor, [json.dumps(request).encode()], passed)
        while "return" not in (reply := json.loads(replies.readline())):
            if "error" in reply:
                raise ValueError(reply)
        return dict(reply["return"])

    ask("qmp_capabilities")
    ask("stop")
    ask("migrate-set-parameters", {"max-bandwidth": _BYTES_A_SECOND})
    ask("getfd", {"fdname": "out"}, far.fileno())
    far.close()
    ask("migrate", {"uri": "fd:out"})
    saved = stack.enter_context(near.makefile("rb")).read()
    if (reply := ask("query-migrate")).get("status") != "completed":
        raise ValueError(reply)
    return saved
