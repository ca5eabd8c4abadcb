"""What a guest boots from: a static busybox, a few drivers, and a script that builds its root."""

import gzip
import lzma
import os
import re
import shlex
import struct
import subprocess
from collections.abc import Iterator, Mapping

from stockade.errors import StockadeError
from stockade.host.untrusted import Untrusted
from stockade.sandbox import inside
from stockade.state.folder import State
from stockade.typed import NamedTuple

_DRIVERS = ("virtio_mmio", "virtio_net", "9pnet_virtio", "9p")
_OLDEST = (5, 9)
_PT_INTERP = 3
_DEVICES = {"null": 3, "zero": 5, "full": 7, "random": 8, "urandom": 9}
_SCRIPT = """#!/busybox sh
set -e
for driver in /*.ko; do [ ! -e "$driver" ] || /busybox insmod "$driver"; done
{steps}
cd /new/proc
echo 0 > sys/net/ipv4/ip_unprivileged_port_start
# Root owns these, and so could change them with no capability.
for name in sys sysrq-trigger irq bus; do
  [ ! -e $name ] || /busybox mount -o bind $name $name
  [ ! -e $name ] || /busybox mount -o remount,bind,ro $name $name
done
exec /busybox switch_root /new {init}
"""


class Share(NamedTuple):
    """A folder at the top of the sandbox's root."""

    path: str
    fixed: bool  # a system folder, which the guest may cache


def release_of(kernel: str) -> str:
    """From the header of the x86 boot protocol."""
    with open(kernel, "rb") as file:
        head = file.read(1 << 16)
    start = 0x200 + int.from_bytes(head[0x20E:0x210], "little")
    found = head[0x202:0x206] == b"HdrS" and re.match(rb"(\d+)\.(\d+)[\w.+~-]*", head[start:])
    hint = "name a vmlinuz of Linux 5.9 or newer in vm.kernel"
    if not found:
        raise StockadeError(f"{kernel} is not a Linux kernel for x86-64", hint=hint)
    if (int(found[1]), int(found[2])) < _OLDEST:
        raise StockadeError(f"{kernel} is Linux {found[0].decode()}, which is too old", hint=hint)
    return found[0].decode()


def _modules_folder(kernel: str, untrusted: Untrusted) -> str:
    """Beside it, in an unpacked package, or the machine's own."""
    release, here = release_of(kernel), os.path.dirname(kernel)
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
    if path.endswith(".zst"):
        zstd = untrusted.require("zstd", "zstd")
        return subprocess.run([zstd, "-dcq", path], capture_output=True, check=True).stdout
    opener = {".xz": lzma.open, ".gz": gzip.open}.get(os.path.splitext(path)[1], open)
    with opener(path, "rb") as file:  # type: ignore[operator]
        return bytes(file.read())


def _busybox(path: str) -> bytes:
    with open(path, "rb") as file:
        program = file.read()
    if program.startswith(b"\x7fELF\x02"):
        table, size, count = struct.unpack_from("<Q14xHH", program, 32)
        if _PT_INTERP not in (program[table + n * size] for n in range(count)):
            return program
    hint = "install a static one, such as with: sudo apt-get install busybox-static"
    raise StockadeError(f"{path} needs libraries, which a guest lacks as it boots", hint=hint)


def _archive(files: Mapping[str, bytes]) -> bytes:
    """cpio's "new ASCII" format. The kernel reads several in a row."""
    parts: list[bytes] = []
    for name, data in (*files.items(), ("TRAILER!!!", b"")):
        fields = (0, 0o100755, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0)
        head = b"070701" + b"%08x" * 13 % fields + name.encode() + b"\0"
        parts += (part + bytes(-len(part) % 4) for part in (head, data))
    return b"".join(parts)


def base(kernel: str, untrusted: Untrusted, state: State) -> bytes:
    """The part that is the same for every run."""
    folder, busybox = (
        _modules_folder(kernel, untrusted),
        untrusted.require("busybox", "busybox-static"),
    )

    def build() -> bytes:
        drivers = {f"{n:02}.ko": _unpacked(p, untrusted) for n, p in enumerate(_drivers(folder))}
        return _archive({"busybox": _busybox(busybox), **drivers})

    sources = (kernel, busybox, f"{folder}/modules.dep")
    return state.cached([(path, os.stat(path).st_ctime_ns) for path in sources], build)


def for_run(shares: list[Share], links: Mapping[str, str], shm: int) -> bytes:
    steps = "\n".join(f"/busybox {shlex.join(step)}" for step in _steps(shares, links, shm))
    script = _SCRIPT.format(steps=steps, init=shlex.join(inside.GUEST))
    return _archive({"init": os.fsencode(script)})


def _steps(shares: list[Share], links: Mapping[str, str], shm: int) -> Iterator[tuple[str, ...]]:
    yield "mkdir", "/new"
    yield "mount", "-t", "tmpfs", "-o", "mode=755", "root", "/new"
    folders = ("/proc", "/dev/pts", "/dev/shm", *(share.path for share in shares))
    yield "mkdir", "-p", *(f"/new{folder}" for folder in folders)
    for number, (path, fixed) in enumerate(shares):
        options = f"trans=virtio,msize=512000,nosuid,nodev,cache={'loose' if fixed else 'mmap'}"
        yield "mount", "-t", "9p", "-o", options, f"share{number}", f"/new{path}"
    own = {f"/dev/std{name}": f"/proc/self/fd/{n}" for n, name in enumerate(("in", "out", "err"))}
    own |= {"/dev/fd": "/proc/self/fd", "/dev/ptmx": "pts/ptmx"}
    for path, text in {**links, **own}.items():
        yield "ln", "-s", "--", text, f"/new{path}"
    for name, minor in _DEVICES.items():
        yield "mknod", "-m", "666", f"/new/dev/{name}", "c", "1", str(minor)
    yield "mknod", "-m", "666", "/new/dev/tty", "c", "5", "0"
    yield "mount", "-t", "proc", "-o", "nosuid,nodev", "proc", "/new/proc"
    yield "mount", "-t", "devpts", "-o", "ptmxmode=666,mode=620", "devpts", "/new/dev/pts"
    size = f",size={shm}" if shm else ""
    yield "mount", "-t", "tmpfs", "-o", f"nosuid,nodev{size}", "shm", "/new/dev/shm"
    yield "mount", "-o", "remount,ro", "root", "/new"
    yield "hostname", re.sub(r"[^\w.-]|^-", "", os.uname().nodename, flags=re.ASCII) or "guest"
    for link in ("lo", "eth0"):
        yield "ip", "link", "set", link, "up"
    yield "ip", "address", "add", f"{inside.ADDRESS}/24", "dev", "eth0"
    yield "ip", "route", "add", "default", "via", inside.OUTSIDE
