"""QEMU's version and arguments."""

import math
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack

from stockade.errors import StockadeError
from stockade.fs.paths import lineage
from stockade.plan.model import Mount, Plan, Type
from stockade.sandbox import guest, inside
from stockade.sandbox.handle import Starter
from stockade.sandbox.vm import image, initrd, snapshot
from stockade.state.folder import State

_OLDEST = (7, 2)
_BOOT_OPTIONS = (
    "console=ttyS0 loglevel=1 panic=-1 reboot=t"
    # A microvm has nothing for these tests, searches and buffers to work on.
    " cryptomgr.notests edd=off no_timer_check 8250.nr_uarts=1 nomce iommu=off swiotlb=noforce"
    " thash_entries=4096"  # `ports` walks that table four times a second
)
_EMULATED_OPTIONS = " mitigations=off noreplace-smp"  # both are for a real processor
_USUAL_MEMORY = 4 << 30
_MAX_SHARES = 22  # a microvm has 24 places for devices
# Through /proc, root in the guest could write QEMU's own memory.
_GUESTS_OWN = ("/proc", "/dev", "/sys")


def check(program: str, state: State) -> str:
    """Returns its version."""
    said = guest.version_of(program, state)
    found = re.search(r"QEMU emulator version (\d+)\.(\d+)", said)
    if not found or (int(found[1]), int(found[2])) < _OLDEST:
        raise StockadeError(
            f"{program} is not QEMU 7.2 or newer: {said[:100]}",
            hint="install a newer one, such as with: sudo apt-get install qemu-system-x86",
        )
    return f"{found[1]}.{found[2]}"


def _clock_rate() -> str:
    """Of the host's counter. An emulated guest on a busy machine would hang as it timed that."""
    with open("/proc/cpuinfo") as file:
        found = re.search(r"(?m)^bogomips\s*: ([\d.]+)", file.read())
    khz = found and round(float(found[1]) * 500)
    return f" tsc=reliable tsc_early_khz={khz} lpj={khz * 4}" if khz else ""


def _top(path: str) -> str:
    return list(lineage(path))[-2]


def _has_own_tmp(mounts: Sequence[Mount]) -> bool:
    """No socket or pipe can be made in a share. So /tmp is none, if it only holds a few folders."""
    at = [mount for mount in mounts if mount.target == "/tmp"]
    below = [mount for mount in mounts if mount.target.startswith("/tmp/")]
    return (
        [(mount.type, mount.writable) for mount in at] == [(Type.TMPFS, True)]
        and all(mount.folder or mount.target.count("/") > 2 for mount in below)
        and len({mount.target.split("/")[2] for mount in below}) <= _MAX_SHARES // 3
    )


def _shares(mounts: Sequence[Mount]) -> list[initrd.Share]:
    tops: dict[str, bool] = {}
    own_tmp = _has_own_tmp(mounts)
    for mount in mounts:
        if mount.target == "/" or (top := _top(mount.target)) in _GUESTS_OWN:
            continue
        if top == "/tmp" and own_tmp:
            tops |= dict.fromkeys(list(lineage(mount.target))[-3:-2], False)
            continue
        if mount.target == top and not mount.folder:
            if mount.type is not Type.LINK:
                message = f"a virtual machine cannot be shown {top}, a file at the top of the root"
                raise StockadeError(message, where=mount.origin, hint="move it into a folder")
            continue
        users = mount.writable or (mount.of_host and not mount.public)
        tops[top] = tops.get(top, top == "/usr") and not users
    if len(tops) > _MAX_SHARES:
        raise StockadeError(f"a virtual machine can be shown {_MAX_SHARES} of the root's folders")
    return [initrd.Share(*each) for each in tops.items()]


class Qemu:
    """The Kernel."""

    name, own_loopback, asleep = "the virtual machine", True, False
    door = (inside.ADDRESS, inside.DOOR[1])

    def __init__(self, plan: Plan, state: State) -> None:
        assert plan.tier
        self.program, self._tier, self._state = plan.tier.program, plan.tier, state
        self._limits = {name: limit.value for name, limit in plan.policy.limits.items()}
        check(self.program, state)
        self._image = self._tier.kernel
        self._base = initrd.base(self._image, plan.untrusted, state)
        if self._tier.emulated:
            self._image = image.unpacked(self._image, plan.untrusted, state)

    def mounts(self, plan: Plan, mounts: Sequence[Mount]) -> list[Mount]:
        shares, tmp_bytes = _shares(mounts), int(self._limits.get("tmp", 0))
        links = (m for m in mounts if m.type is Type.LINK and _top(m.target) == m.target)
        own = initrd.for_run(shares, {m.target: m.source for m in links}, tmp_bytes)
        self._folders, self._snapshot = [share.path for share in shares], None
        # With KVM the boot gives the kernel a random address, which each run must get anew.
        if self._tier.emulated:
            words = self._arguments([initrd.FOLDER] * len(shares))
            archive = self._base + initrd.for_snapshot()
            recipe = snapshot.Recipe(words, self._tier.kernel, self._image, archive)
            self._snapshot = snapshot.find(recipe, plan.untrusted, self._state)
        self.asleep = bool(self._snapshot)
        origin = plan.policy.isolation.origin
        return [
            guest.file(plan, f"{initrd.FOLDER}/initrd", self._base + own),
            guest.file(plan, f"{initrd.FOLDER}/own", own),
            Mount(Type.BIND, f"{initrd.FOLDER}/kernel", origin, self._image, folder=False),
        ]

    def argv(self) -> list[str]:
        return self._arguments(self._folders) + ["-incoming", f"fd:{inside.SNAPSHOT}"] * self.asleep

    def wake(self, machine: Starter, stack: ExitStack) -> None:
        if self._snapshot:
            self._snapshot.wake(machine, self.name, f"share{self._folders.index('/run')}", stack)

    def _arguments(self, folders: Sequence[str]) -> list[str]:
        limits = self._limits
        half = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
        memory = int(limits.get("memory", min(half, _USUAL_MEMORY))) >> 20
        cpus = math.ceil(limits.get("cpus", min(len(os.sched_getaffinity(0)), 8)))
        accelerator = ("tcg", "-cpu", "max") if self._tier.emulated else ("kvm", "-cpu", "host")
        door = "tcp:{}:{}-{}:{}".format(*inside.DOOR, *self.door)
        network = f"user,id=net,ipv6=off,net={inside.NETWORK},host={inside.OUTSIDE},hostfwd={door}"
        words = [
            *(self.program, "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"),
            *("-machine", "microvm,acpi=on,rtc=on", "-accel", *accelerator),
            *("-m", f"{memory}M", "-smp", str(cpus), "-serial", "stdio"),
            *("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny"),
            *("-kernel", f"{initrd.FOLDER}/kernel", "-initrd", f"{initrd.FOLDER}/initrd"),
            *(
                "-append",
                _BOOT_OPTIONS + (_EMULATED_OPTIONS + _clock_rate() if self._tier.emulated else ""),
            ),
            *("-netdev", network, "-device", "virtio-net-device,netdev=net"),
        ]
        for number, path in enumerate(folders):
            options = f"security_model=none,multidevs=remap,path={path.replace(',', ',,')}"
            words += ("-fsdev", f"local,id=fs{number},{options}")
            words += ("-device", f"virtio-9p-device,fsdev=fs{number},mount_tag=share{number}")
        return words
