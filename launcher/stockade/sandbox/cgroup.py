"""Limits on memory and processes, through a control group made for the run."""

import os
import subprocess
import time
from contextlib import ExitStack, suppress

from stockade.errors import StockadeError
from stockade.linux import mountinfo
from stockade.plan.model import Plan

_CONTROLLERS = {"memory": "memory", "processes": "pids"}
# By version of the interface: the limit, and then what keeps swap from extending it.
_FILES = {
    ("memory", 2): ("memory.max", "memory.swap.max"),
    ("memory", 1): ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes"),
    ("pids", 2): ("pids.max",),
    ("pids", 1): ("pids.max",),
}
_PREFIX = "stockade-"


def _write(path: str, value: object) -> None:
    with open(os.open(path, os.O_WRONLY), "wb", buffering=0) as file:
        file.write(str(value).encode())


def locate(process: int | str, controller: str) -> tuple[str, int]:
    """The folder of a process's group for one controller, and the version of its interface."""
    with open(f"/proc/{process}/cgroup") as file:
        rows = [line.rstrip("\n").split(":", 2) for line in file]
    groups = {name: path for _, names, path in rows for name in names.split(",")}
    version = 1 if controller in groups else 2
    path = groups.get(controller) or groups.get("", "")
    for entry in mountinfo.read("self"):
        ours = entry.filesystem == "cgroup" and controller in os.path.basename(entry.target).split(
            ","
        )
        if (ours if version == 1 else entry.filesystem == "cgroup2") and path.startswith(
            entry.root
        ):
            folder = os.path.normpath(f"{entry.target}/{path.removeprefix(entry.root)}")
            if os.path.exists(f"{folder}/cgroup.procs"):
                return folder, version
    raise FileNotFoundError(0, f"no cgroup filesystem with {controller} is mounted")


def _holds(process: int, controller: str, amount: int) -> bool:
    folder, version = locate(process, controller)
    with open(f"{folder}/{_FILES[controller, version][0]}") as file:
        value = file.read().strip()
    return value.isdigit() and int(value) <= amount


def _remove(group: str) -> None:
    with suppress(OSError):  # the kernel refuses while anything is in it
        os.rmdir(group)


class Group:
    """The control group of one run."""

    def __init__(self, plan: Plan, processes: list[int], stack: ExitStack) -> None:
        """The stack must close after the processes are gone."""
        limits = plan.policy.limits
        self._wanted = {c: limits[key] for key, c in _CONTROLLERS.items() if key in limits}
        # bubblewrap's own first process is not the command's.
        self._amounts = {c: int(limit.value) + (c == "pids") for c, limit in self._wanted.items()}
        self._untrusted = plan.untrusted
        self._processes = processes
        self._stack = stack
        self._name = f"{_PREFIX}{os.getpid()}"

    def enforce(self) -> None:
        reasons = []
        for attempt in (self._below_ours, self._systemd_scope, self._beside_ours):
            try:
                attempt()
                if all(_holds(p, *each) for p in self._processes for each in self._amounts.items()):
                    return
            except OSError as error:
                reasons.append(": ".join(filter(None, (error.filename, error.strerror))))
        raise StockadeError(
            f"the limit needs a cgroup, and none can be had ({'; '.join(dict.fromkeys(reasons))})",
            where=next(iter(self._wanted.values())).origin,
            hint="run in a systemd session, in a delegated cgroup or as root; or remove the limit",
        )

    def _make(self, parents: dict[str, tuple[str, int]]) -> None:
        groups = {f"{parent}/{self._name}" for parent, _ in parents.values()}
        for group in groups:
            parent = os.path.dirname(group)
            for name in os.listdir(parent):  # those of launchers that were killed
                if name.startswith(_PREFIX) and not os.path.exists(f"/proc/{name[len(_PREFIX) :]}"):
                    _remove(f"{parent}/{name}")
            os.makedirs(group, exist_ok=True)
            self._stack.callback(_remove, group)
        for controller, (parent, version) in parents.items():
            limit, *swap = (f"{parent}/{self._name}/{name}" for name in _FILES[controller, version])
            _write(limit, self._amounts[controller])
            for path in filter(os.path.exists, swap):
                _write(path, self._amounts[controller] if version == 1 else 0)
        for group in groups:
            for process in self._processes:
                _write(f"{group}/cgroup.procs", process)

    def _below_ours(self) -> None:
        self._make({controller: locate("self", controller) for controller in self._amounts})

    def _beside_ours(self) -> None:
        """In version 2, a group that has processes gives its children no controllers."""
        ours = {controller: locate("self", controller) for controller in self._amounts}
        parents = {c: (os.path.dirname(path), v) for c, (path, v) in ours.items()}
        if all(v == 2 and os.path.exists(f"{path}/cgroup.procs") for path, v in parents.values()):
            self._make(parents)

    def _systemd_scope(self) -> None:
        busctl = self._untrusted.program("busctl")
        if not busctl or not os.path.isdir("/run/systemd/system"):
            raise OSError(0, "systemd is not running")
        amounts, processes = self._amounts, self._processes
        numbers = {"TasksMax": amounts.get("pids"), "MemoryMax": amounts.get("memory")}
        numbers["MemorySwapMax"] = 0 if "memory" in amounts else None
        properties = [(name, "t", value) for name, value in numbers.items() if value is not None]
        words = [
            *(w for each in properties for w in each),
            "PIDs",
            "au",
            len(processes),
            *processes,
        ]
        service, unit = "org.freedesktop.systemd1", f"{self._name}.scope"
        argv = [busctl, "--user" if os.getuid() else "--system", "call", service]
        argv += ("/org/freedesktop/systemd1", f"{service}.Manager", "StartTransientUnit")
        argv += map(str, ("ssa(sv)a(sa(sv))", unit, "fail", len(properties) + 1, *words, 0))
        done = subprocess.run(argv, input=b"", capture_output=True, cwd="/")
        if done.returncode:
            raise OSError(0, f"systemd: {done.stderr.decode(errors='replace').strip()}")
        deadline = time.monotonic() + 5  # the call only queues a job
        while time.monotonic() < deadline:
            if all(locate(p, c)[0].endswith(unit) for p in processes for c in amounts):
                return
            time.sleep(0.005)
