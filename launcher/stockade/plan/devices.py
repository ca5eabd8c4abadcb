"""Granted sockets and devices."""

import os
import re
import stat
from collections.abc import Iterator
from fnmatch import fnmatchcase

from stockade.errors import StockadeError
from stockade.fs.links import Resolved, resolve
from stockade.plan.model import Mount, Type
from stockade.policy.model import GPU, PathRule

STANDARD = tuple(f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom", "tty"))
_WHOLE_HOST = r"docker|podman|containerd|crio|lxd|incus|libvirt|dbus|systemd|/bus$"
_GPU_NODES = ("dri/*", "nvidia*", "nvidia-caps/*", "kfd", "dxg")
# Drivers find their cards through these.
GPU_SYSFS = ("/sys/bus/pci", "/sys/class/drm", "/sys/class/kfd", "/sys/dev/char", "/sys/devices")
_ALWAYS_THERE = r"/dev/(null|zero|full|u?random|tty|console|ptmx|pts/.*)"


def is_device(found: Resolved) -> bool:
    return stat.S_ISCHR(found.mode) or stat.S_ISBLK(found.mode)


def socket_warning(path: str) -> str | None:
    if re.search(_WHOLE_HOST, path):
        return f"whoever can use {path} can run anything on the host: this amounts to no sandbox"
    return None


def _gpu_nodes(dev: str) -> Iterator[str]:
    for pattern in _GPU_NODES:
        folder, name = os.path.split(os.path.join(dev, pattern))
        for entry in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
            if fnmatchcase(entry, name) and is_device(resolve(path := f"{folder}/{entry}")):
                yield path


def mounts(rule: PathRule) -> list[Mount]:
    """Empty when nothing is there."""
    found = []
    for path in _gpu_nodes("/dev") if rule.base == GPU else [rule.base]:
        node = resolve(path)
        if not node.exists:
            continue
        if not is_device(node) or not node.path.startswith("/dev/"):
            hint = "name a device under /dev, or gpu"
            raise StockadeError(f"{path} is not a device", where=rule.origin, hint=hint)
        if re.fullmatch(_ALWAYS_THERE, node.path):
            hint = "remove the entry"
            raise StockadeError(f"the sandbox has its own {path}", where=rule.origin, hint=hint)
        found.append(Mount(Type.DEVICE, node.path, rule.origin, node.path, True, folder=False))
        if path != node.path:
            found.append(Mount(Type.LINK, path, rule.origin, node.path, folder=False))
    return found
