"""Reads a kernel's file, by the x86 boot protocol."""

import os
import re
import struct

from stockade.errors import StockadeError
from stockade.fs.files import write_atomically
from stockade.host.untrusted import Untrusted
from stockade.state.folder import State, digest

_OLDEST = (5, 9)
_PVH_NOTE = b"\0\0\0\x12\0\0\0Xen\0"  # QEMU's way into an ELF file


def release_of(kernel: str) -> str:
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


def decompressed(data: bytes, name: str, untrusted: Untrusted) -> bytes:
    """As it is, unless it is in one of the three usual formats."""
    import lzma
    import subprocess
    import zlib

    try:
        if data.startswith(b"\xfd7zXZ"):
            return lzma.decompress(data)
        if data.startswith(b"\x1f\x8b"):
            return zlib.decompress(data, 31)
        if data.startswith(b"\x28\xb5\x2f\xfd"):
            zstd = [untrusted.require("zstd", "zstd"), "-dcq"]
            return subprocess.run(zstd, env={}, input=data, capture_output=True, check=True).stdout
    except (lzma.LZMAError, zlib.error, subprocess.CalledProcessError):
        raise StockadeError(f"{name} is damaged", hint="install it again") from None
    return data


def unpacked(kernel: str, untrusted: Untrusted, state: State) -> str:
    """A cached copy that need not unpack itself, or else the kernel as it is.

    That saves an emulated boot seconds. But the same step randomises the kernel's address.
    """
    found = os.stat(kernel)
    path = state.join("cache", digest(repr((kernel, found.st_ino, found.st_ctime_ns))))
    try:
        os.utime(path)  # keeps it from being pruned before it is mounted
    except FileNotFoundError:
        with open(kernel, "rb") as file:
            whole = file.read()
        offset, size = struct.unpack_from("<II", whole, 0x248)
        payload = whole[(whole[0x1F1] + 1) * 512 + offset :][:size]
        try:  # the last four bytes give the length, which only gzip counts as its own
            elf = decompressed(payload[: None if payload[:1] == b"\x1f" else -4], kernel, untrusted)
        except StockadeError:
            elf = b""  # it is left to unpack itself
        try:
            write_atomically(path, elf if elf.startswith(b"\x7fELF") and _PVH_NOTE in elf else b"")
        except OSError:  # it takes some 60 MB
            return kernel
    return path if os.path.getsize(path) else kernel
