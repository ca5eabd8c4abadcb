"""What a guest boots from: a static busybox, a few drivers, and a script that builds its root."""

import os
import re
import shlex
import stat
import struct
from collections.abc import Iterator, Mapping

from stockade.errors import StockadeError
from stockade.host.untrusted import Untrusted
from stockade.sandbox import inside
from stockade.sandbox.vm import image
from stockade.state.folder import State
from stockade.typed import NamedTuple

FOLDER = "/run/stockade/vm"  # in the sandbox: what the machine boots from
_DRIVERS = ("virtio_mmio", "virtio_net", "9pnet_virtio", "9p")
_PT_INTERP = 3
_DEVICES = {"null": (1, 3), "zero": (1, 5), "full": (1, 7), "tty": (5, 0)}
_DEVICES |= {"random": (1, 8), "urandom": (1, 9)}
_SKELETON = "skeleton"  # of the root. One `cp` is quicker than a process for each entry.
# Root owns these, and so could change them with no capability. A cover keeps a sandbox inside from
# mounting a /proc of its own, so no other user has them.
_ROOTS_OWN = "sys sysrq-trigger irq bus"
_HEAD = """#!/busybox sh
set -e
for driver in /*.ko; do [ ! -e "$driver" ] || /busybox insmod "$driver"; done
"""
_SCRIPT = """{steps}
cd /new/proc
echo 0 > sys/net/ipv4/ip_unprivileged_port_start
for name in {covered}; do
  [ ! -e $name ] || /busybox mount -o bind $name $name
  [ ! -e $name ] || /busybox mount -o remount,bind,ro $name $name
done
exec /busybox switch_root /new {init}
"""
ASLEEP = b"stockade-asleep"
# QEMU cannot save a machine that has mounted a share. It may drop a key that comes while it loads
# one, so the guest speaks first. Then it is told the time, and where the run's own part is.
_SLEEPER = f"""/busybox rm -f /*.ko /init
/busybox mkdir /share
echo | read -t 0.05 supported
until read -t 0.05 woken; do echo {ASLEEP.decode()}; done
read now share
/busybox date -s @$now
/busybox mount -t 9p -o trans=virtio $share /share
/busybox cpio -i < /share{FOLDER.removeprefix("/run")}/own
/busybox umount /share
. /init
"""


class Share(NamedTuple):
    """A folder at the top of the sandbox's root, or in its /tmp."""

    path: str
    fixed: bool  # a system folder, which the guest may cache


def _modules_folder(kernel: str, untrusted: Untrusted) -> str:
    """Beside it, in an unpacked package, or the machine's own."""
    release, here = image.release_of(kernel), os.path.dirname(kernel)
    tops = (os.path.dirname(here).rstrip("/"), "")
    for folder in (here, *(f"{t}{u}/lib/modules/{release}" for t in tops for u in ("", "/usr"))):
        if os.path.exists(f"{folder}/modules.dep") and not untrusted.holds(
            os.path.realpath(folder)
        ):
            return folder
    raise StockadeError(
        f"the drivers of {kernel} were not found in lib/modules/{release}",
        hint="install them; for an unpacked package, run: depmod -b FOLDER RELEASE",
    )


def _drivers(folder: str) -> list[str]:
    """Their files, each after those that it needs."""

    def name(path: str) -> str:
        return os.path.basename(path).partition(".")[0].replace("-", "_")

    with open(f"{folder}/modules.dep") as needs, open(f"{folder}/modules.builtin") as builtin:
        files = {name(line.split()[0]): line.replace(":", "").split()[::-1] for line in needs}
        files |= {name(line): [] for line in builtin}
    for missing in set(_DRIVERS) - files.keys():
        hint = "install the kernel's extra modules, or name another in vm.kernel"
        raise StockadeError(f"{folder} has no driver {missing}", hint=hint)
    return list(dict.fromkeys(f"{folder}/{path}" for each in _DRIVERS for path in files[each]))


def _unpacked(path: str, untrusted: Untrusted) -> bytes:
    with open(path, "rb") as file:
        return image.decompressed(file.read(), path, untrusted)


def _busybox(path: str) -> bytes:
    with open(path, "rb") as file:
        program = file.read()
    if program.startswith(b"\x7fELF\x02"):
        table, size, count = struct.unpack_from("<Q14xHH", program, 32)
        if _PT_INTERP not in (program[table + n * size] for n in range(count)):
            return program
    hint = "install a static one, such as with: sudo apt-get install busybox-static"
    raise StockadeError(f"{path} needs libraries, which a guest lacks as it boots", hint=hint)


class _Entry(NamedTuple):
    data: bytes = b""
    mode: int = stat.S_IFREG | 0o755
    device: tuple[int, int] = (0, 0)


def _archive(entries: Mapping[str, _Entry]) -> bytes:
    """cpio's "new ASCII" format. The kernel reads several in a row."""
    parts: list[bytes] = []
    for path, (data, mode, device) in (*entries.items(), ("TRAILER!!!", _Entry())):
        name = os.fsencode(path) + b"\0"
        fields = (0, mode, 0, 0, 1, 0, len(data), 0, 0, *device, len(name), 0)
        head = b"070701" + b"%08x" * 13 % fields + name
        parts += (part + bytes(-len(part) % 4) for part in (head, data))
    return b"".join(parts)


def base(kernel: str, untrusted: Untrusted, state: State) -> bytes:
    """The part that is the same for every run."""
    folder, busybox = (
        _modules_folder(kernel, untrusted),
        untrusted.require("busybox", "busybox-static"),
    )

    def build() -> bytes:
        paths = _drivers(folder)
        for path in filter(untrusted.reaches, paths):
            message = f"the driver {path} lies where a sandbox can write, or once could"
            raise StockadeError(message, hint="install the kernel's modules elsewhere")
        drivers = {f"{n:02}.ko": _unpacked(path, untrusted) for n, path in enumerate(paths)}
        files = {"busybox": _busybox(busybox), **drivers}
        return _archive({name: _Entry(data) for name, data in files.items()})

    sources = (kernel, busybox, f"{folder}/modules.dep")
    return state.cached([(path, os.stat(path).st_ctime_ns) for path in sources], build)


def for_snapshot() -> bytes:
    return _archive({"init": _Entry(os.fsencode(_HEAD + _SLEEPER))})


def for_run(shares: list[Share], links: Mapping[str, str], tmp_bytes: int) -> bytes:
    steps = "\n".join(f"/busybox {shlex.join(step)}" for step in _steps(shares, tmp_bytes))
    covered = _ROOTS_OWN * (os.getuid() == 0)
    script = _HEAD + _SCRIPT.format(steps=steps, covered=covered, init=shlex.join(inside.GUEST))
    folder = _Entry(mode=stat.S_IFDIR | 0o755)
    root = dict.fromkeys(("", "/proc", "/dev", "/dev/pts", "/dev/shm", "/tmp"), folder)
    root |= {share.path: folder for share in shares}
    own = {f"/dev/std{name}": f"/proc/self/fd/{n}" for n, name in enumerate(("in", "out", "err"))}
    own |= {"/dev/fd": "/proc/self/fd", "/dev/ptmx": "pts/ptmx"}
    for path, text in {**links, **own}.items():
        root[path] = _Entry(os.fsencode(text), stat.S_IFLNK | 0o777)
    for name, device in _DEVICES.items():
        root[f"/dev/{name}"] = _Entry(b"", stat.S_IFCHR | 0o666, device)
    skeleton = {_SKELETON + path: entry for path, entry in root.items()}
    return _archive({"init": _Entry(os.fsencode(script)), "new": folder, **skeleton})


def _steps(shares: list[Share], tmp_bytes: int) -> Iterator[tuple[str, ...]]:
    yield "mount", "-t", "tmpfs", "-o", "mode=755", "root", "/new"
    yield "cp", "-a", f"/{_SKELETON}/.", "/new"
    size = f",size={tmp_bytes}" if tmp_bytes else ""
    for own in {"/dev/shm", "/tmp"} - {share.path for share in shares}:
        yield "mount", "-t", "tmpfs", "-o", f"nosuid,nodev{size}", "tmp", f"/new{own}"
    for number, (path, fixed) in enumerate(shares):
        if path.startswith("/tmp/"):
            yield "mkdir", f"/new{path}"
        # Since Linux 6.4 `mmap` alone also holds writes back. Older ones pass over `directio`.
        cache = "loose" if fixed else "mmap,directio"
        options = f"trans=virtio,msize=512000,nosuid,nodev,cache={cache}"
        yield "mount", "-t", "9p", "-o", options, f"share{number}", f"/new{path}"
    yield "mount", "-t", "tmpfs", "-o", "ro", "hidden", f"/new{FOLDER}"
    yield "mount", "-t", "proc", "-o", "nosuid,nodev", "proc", "/new/proc"
    yield "mount", "-t", "devpts", "-o", "ptmxmode=666,mode=620", "devpts", "/new/dev/pts"
    yield "mount", "-o", "remount,ro", "root", "/new"
    yield "hostname", re.sub(r"[^\w.-]|^-", "", os.uname().nodename, flags=re.ASCII) or "guest"
    for link in ("lo", "eth0"):
        yield "ip", "link", "set", link, "up"
    yield "ip", "address", "add", f"{inside.ADDRESS}/24", "dev", "eth0"
    yield "ip", "route", "add", "default", "via", inside.OUTSIDE
