"""`isolation: gvisor`: runsc, with the sandbox's own root as the bundle's and its own network."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack

from stockade.errors import StockadeError
from stockade.plan.model import Mount, Plan, Type
from stockade.sandbox import guest, inside
from stockade.sandbox.handle import Starter
from stockade.state.folder import State

_OLDEST = 20240729
_BUNDLE = "/run/stockade/gvisor"
# The sandbox's /proc leads to runsc's memory, and its socket starts processes that have no filter.
_OUT_OF_REACH = ("/proc", _BUNDLE)
_CAPABILITIES = ["CAP_SETUID", "CAP_SETGID", "CAP_SETFCAP"]  # to map the user, and then given up


def check(program: str, state: State) -> str:
    """Returns its version. Older ones lack calls that `ls` makes."""
    said = guest.version_of(program, state)
    if not (found := re.search(r"runsc version \S*?(20\d{6})", said)) or int(found[1]) < _OLDEST:
        raise StockadeError(
            f"{program} is older than gVisor's release {_OLDEST}, or gives no date: {said[:100]}",
            hint="install the runsc of Debian 13 or newer, or one of gVisor's own releases",
        )
    return found[1]


def _cover(path: str) -> dict[str, object]:
    """runsc makes a bind in the host's kernel too. An overlay sees under gVisor's own mounts."""
    return {"destination": path, "type": "bind", "source": f"{_BUNDLE}/empty", "options": ["ro"]}


class Gvisor:
    """The Kernel."""

    name, door, own_loopback, asleep = "gVisor", inside.DOOR, False, False

    def __init__(self, plan: Plan, state: State) -> None:
        assert plan.tier
        self.program = plan.tier.program
        check(self.program, state)

    def mounts(self, plan: Plan, mounts: Sequence[Mount]) -> list[Mount]:
        origin = plan.policy.isolation.origin
        size = [f"size={int(limit.value)}"] if (limit := plan.policy.limits.get("tmp")) else []
        config = {
            "ociVersion": "1.0.0",
            "root": {"path": "/"},
            "hostname": os.uname().nodename,
            "process": {
                "args": inside.GUEST,
                "env": ["LC_ALL=C"],  # or Python would search for a better one
                "cwd": "/",
                "user": {"uid": 0, "gid": 0},
                "capabilities": dict.fromkeys(
                    ("bounding", "effective", "permitted"), _CAPABILITIES
                ),
            },
            "mounts": [
                *(_cover(path) for path in _OUT_OF_REACH),
                {"destination": "/proc", "type": "proc"},
                {"destination": "/dev/shm", "type": "tmpfs", "options": ["mode=1777", *size]},
                # Or an empty /tmp would get one of gVisor's own, with no limit.
                {"destination": "/tmp", "type": "bind", "source": "/tmp", "options": ["rbind"]},
            ],
            "linux": {"namespaces": [{"type": n} for n in ("pid", "mount", "ipc", "uts")]},
        }
        return [
            guest.file(plan, f"{_BUNDLE}/config.json", json.dumps(config).encode()),
            Mount(Type.BIND, f"{_BUNDLE}/runsc", origin, self.program, folder=False),
            Mount(Type.TMPFS, f"{_BUNDLE}/state", origin, writable=True),
            Mount(Type.TMPFS, f"{_BUNDLE}/empty", origin),
        ]

    def wake(self, machine: Starter, stack: ExitStack) -> None:
        """runsc cannot save a guest that uses the network around it."""

    def argv(self) -> list[str]:
        return [
            *(f"{_BUNDLE}/runsc", f"--root={_BUNDLE}/state", "--rootless", "--ignore-cgroups"),
            *("--network=host", "--file-access=shared", "--overlay2=none", "--host-uds=open"),
            # gVisor's own process has no mounts, so the kernel would let it rename covered paths.
            *("--directfs=false", "--host-fifo=open"),
            *("run", f"--bundle={_BUNDLE}", "guest"),
        ]
