"""Limits on memory, processes and processor time, through a control group made for the run."""

import os
import re
import subprocess
import time
from contextlib import ExitStack, suppress

from stockade.errors import StockadeError
from stockade.linux import mountinfo
from stockade.linux.children import START_SECONDS
from stockade.plan.model import Plan

_CONTROLLERS = {"memory": "memory", "processes": "pids", "cpus": "cpu"}
_PERIOD = 100_000  # microseconds: the kernel's default, in which `cpu` counts its quota
# By version of the interface: the limit, and then what keeps swap from extending it.
_FILES = {
    ("memory", 2): ("memory.max", "memory.swap.max"),
    ("memory", 1): ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes"),
    ("pids", 2): ("pids.max",),
    ("pids", 1): ("pids.max",),
    ("cpu", 2): ("cpu.max",),
    ("cpu", 1): ("cpu.cfs_quota_us",),
}
_PREFIX = "stockade-"
_INIT_BYTES = 32 << 20  # more than the sandbox's first process ever has in memory


def _write(path: str, value: object) -> None:
    with open(os.open(path, os.O_WRONLY), "wb", buffering=0) as file:
        try:
            file.write(str(value).encode())
        except OSError as error:
            error.filename = path
            raise


def _read(path: str) -> str:
    with open(path) as file:
        return file.read()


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
    if not os.path.exists(path := f"{folder}/{_FILES[controller, version][0]}"):
        raise FileNotFoundError(0, f"the {controller} controller is not delegated to this user")
    value, *period = _read(path).split()
    return value.isdigit() and int(value) <= amount and period in ([], [str(_PERIOD)])


def _enable(folder: str, controller: str) -> None:
    if controller not in _read(f"{folder}/cgroup.controllers").split():
        raise FileNotFoundError(0, f"the {controller} controller is not delegated to {folder}")
    if controller not in _read(f"{folder}/cgroup.subtree_control").split():
        _write(f"{folder}/cgroup.subtree_control", f"+{controller}")


def _remove(group: str) -> None:
    with suppress(OSError):  # the kernel refuses while anything is in it
        os.rmdir(group)


class Group:
    """The control group of one run."""

    def __init__(self, plan: Plan, processes: list[int], stack: ExitStack) -> None:
        """The stack must close after the processes are gone."""
        limits = plan.cgroup_limits
        self._wanted = {c: limits[key] for key, c in _CONTROLLERS.items() if key in limits}
        self._own = 1  # bubblewrap's first process is not the command's
        self._untrusted = plan.untrusted
        self._processes = processes
        self._stack = stack
        self._name = f"{_PREFIX}{os.getpid()}"
        self._events = ""

    @property
    def _amounts(self) -> dict[str, int]:
        return {
            name: round(limit.value * (_PERIOD if name == "cpu" else 1))
            + self._own * (name == "pids")
            for name, limit in self._wanted.items()
        }

    def killed_for_memory(self) -> int:
        """How many processes the kernel has killed at the limit."""
        with suppress(OSError):
            found = self._events and re.search(r"(?m)^oom_kill (\d+)", _read(self._events))
            return int(found[1]) if found else 0
        return 0

    def spare_init(self, command: int) -> None:
        """The kernel kills the largest process. Among many small ones, that would end the run."""
        if limit := self._amounts.get("memory"):
            path = f"/proc/{command}/oom_score_adj"  # in thousandths of the limit
            _write(path, min(1000, int(_read(path)) + 1000 * _INIT_BYTES // limit + 1))

    def enforce(self) -> None:
        reasons = []
        for attempt in (self._below_ours, self._systemd_scope, self._beside_ours, self._make_room):
            try:
                attempt()
                if all(_holds(p, *each) for p in self._processes for each in self._amounts.items()):
                    if "memory" in self._wanted:
                        folder, version = locate(self._processes[0], "memory")
                        self._events = (
                            f"{folder}/memory.{'events' if version == 2 else 'oom_control'}"
                        )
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
        for controller, (parent, version) in parents.items():
            if version == 2:
                _enable(parent, controller)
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
        ours = {controller: locate("self", controller) for controller in self._amounts}
        if not any(os.path.exists(f"{path}/cgroup.type") for path, _ in ours.values()):
            self._make(ours)

    def _make_room(self) -> None:
        """A delegated service or a container has its processes at the top. They get a subgroup."""
        ours = {controller: locate("self", controller) for controller in self._amounts}
        for folder in {path for path, _ in ours.values() if os.path.exists(f"{path}/cgroup.type")}:
            if os.getuid() == 0 and os.path.isdir("/run/systemd/system"):
                return  # root could do it to any group, and systemd has not given this one away
            os.makedirs(others := f"{folder}/others", exist_ok=True)
            for process in _read(f"{folder}/cgroup.procs").split():
                with suppress(ProcessLookupError):
                    _write(f"{others}/cgroup.procs", process)
            self._make(ours)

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
        processes = list(self._processes)
        if "memory" in self._wanted:
            # systemd removes a scope with its last process, and with it the count of kills.
            cat = [self._untrusted.require("cat", "coreutils")]
            holder = subprocess.Popen(
                cat,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={},
                cwd="/",
                start_new_session=True,
            )
            self._stack.enter_context(holder)
            self._stack.callback(holder.kill)
            processes.append(holder.pid)
        own, self._own = self._own, len(processes) - 1
        try:
            self._start_scope(busctl, processes)
        except OSError:
            self._own = own
            raise

    def _start_scope(self, busctl: str, processes: list[int]) -> None:
        amounts, unit = self._amounts, f"{self._name}.scope"
        numbers = {"TasksMax": amounts.get("pids"), "MemoryMax": amounts.get("memory")}
        numbers["MemorySwapMax"] = 0 if "memory" in amounts else None
        numbers["CPUQuotaPerSecUSec"] = (
            amounts["cpu"] * 10**6 // _PERIOD if "cpu" in amounts else None
        )
        properties: list[tuple[object, ...]] = [("PIDs", "au", len(processes), *processes)]
        properties += ((name, "t", value) for name, value in numbers.items() if value is not None)
        properties.append(("CollectMode", "s", "inactive-or-failed"))
        service = "org.freedesktop.systemd1"
        call = [busctl, "--user" if os.getuid() else "--system", "call", service]
        call += ("/org/freedesktop/systemd1", f"{service}.Manager", "StartTransientUnit")
        # From 253 on, systemd would stop the scope at the first kill. Older ones reject the key.
        for given in ([*properties, ("OOMPolicy", "s", "continue")], properties):
            words = ("ssa(sv)a(sa(sv))", unit, "fail", len(given), *sum(given, ()), 0)
            done = subprocess.run(
                [*call, *map(str, words)], input=b"", capture_output=True, cwd="/"
            )
            if b"OOMPolicy" not in done.stderr:
                break
        if done.returncode:
            raise OSError(0, f"systemd: {done.stderr.decode(errors='replace').strip()}")
        deadline = time.monotonic() + START_SECONDS  # the call only queues a job
        while not all(locate(p, c)[0].endswith(unit) for p in processes for c in amounts):
            if time.monotonic() > deadline:
                raise OSError(0, "systemd did not start the scope")
            time.sleep(0.005)
