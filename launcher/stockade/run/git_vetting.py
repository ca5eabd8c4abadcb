"""Has each git inside vetted while it waits, by a fork of the sandbox's init.

The sandbox can stall that fork or kill it. So the watcher never waits for it, and reads nothing
from it.
"""

import os
import select
import socket
import time
from contextlib import ExitStack, suppress
from functools import cache

from stockade.errors import StockadeError
from stockade.git import vetting
from stockade.linux import forks, processes
from stockade.plan.environment import GIT_CONFIG
from stockade.plan.model import GIT_UNHINDERED, Plan
from stockade.sandbox.bubblewrap.live import compiled, fork_init

COMMANDS = {
    *("checkout", "switch", "restore", "reset", "merge", "cherry-pick", "revert", "rebase"),
    *("stash", "apply", "am", "rm", "mv", "submodule--helper", "worktree"),
}
_SECONDS, _MOST = 15, 16  # for one, and at a time
_GRACE_SECONDS = 5  # a fork has given up before its git goes on, and so cannot end it half-way
_FLAGS, _BEGAN, _ONLY_FORKED = 6, 19, 0x40  # see proc_pid_stat(5)


class Vetting:
    """`descriptor` becomes readable when `attend` is due."""

    def __init__(self, plan: Plan, init: int) -> None:
        variables = plan.environment.variables(os.environ)
        environment: dict[str, str] = {
            name: value for name, value in variables.items() if name in ("HOME", "PATH")
        }
        environment |= {"GIT_CONFIG_SYSTEM": GIT_UNHINDERED, "LC_ALL": "C"}
        gitdirs = {repo.top: repo.gitdir for repo in plan.watch.baseline.repos if repo.top}
        self._arguments = _SECONDS, GIT_CONFIG, environment, gitdirs
        self._init, self._events = init, select.epoll()
        self.descriptor = self._events.fileno()
        self._control: socket.socket | None = None
        self._seen: set[tuple[str, str, str]] = set()
        self._deadlines: dict[int, float] = {}  # by the pipe that each fork holds open

    def begin(self, control: int, launcher: int) -> None:
        self._control, self._launcher = socket.socket(fileno=control), launcher
        self._events.register(launcher, select.EPOLLRDHUP)

    def close(self) -> None:
        self._events.close()
        self._let_go()
        for pipe in self._deadlines:
            os.close(pipe)

    def _let_go(self) -> None:
        """Init ends the sandbox when the last holder of its socket has gone."""
        if self._control:
            self._control.close()
        self._control = None

    def attend(self) -> None:
        late = {pipe for pipe, deadline in self._deadlines.items() if deadline < time.monotonic()}
        for descriptor in late.union(dict(self._events.poll(0))):
            self._events.unregister(descriptor)
            if descriptor == self._launcher:
                self._let_go()
            else:
                del self._deadlines[descriptor]
                os.close(descriptor)

    def has_seen(self, commands: dict[str, str]) -> bool:
        """May they all go on? The commands are by each process's folder in the sandbox's /proc."""
        present = set()
        for process, command in commands.items():
            found = processes.fields(process) if command in COMMANDS else []
            # A child that has yet to start its own program looks like its parent.
            if len(found) > _BEGAN and not int(found[_FLAGS]) & _ONLY_FORKED:
                present.add((process, command, found[_BEGAN]))
        new = sorted(present - self._seen)[: _MOST - len(self._deadlines)]
        self._seen = self._seen.intersection(present).union(new)
        if new and self._control:
            with suppress(OSError, StockadeError):  # the sandbox is ending, or floods init
                self._vet(self._control, [int(os.path.basename(process)) for process, _, _ in new])
        return not self._deadlines

    def _vet(self, control: socket.socket, pids: list[int]) -> None:
        """A fork handles the gits' own streams, as a close can wait (SO_LINGER) and an exit not."""
        modules, held = _modules(), dict[int, int]()

        def ask_init() -> None:
            streams = processes.error_streams(self._init, pids)
            for pid, pipe in held.items():
                program = compiled(vetting, modules, pid in streams, pid, *self._arguments)
                fork_init(control, program, pipe, streams.get(pid, pipe))

        with ExitStack() as stack:
            for pid in pids:
                pipe, held[pid] = os.pipe()
                stack.callback(os.close, held[pid])
                self._deadlines[pipe] = time.monotonic() + _SECONDS + _GRACE_SECONDS
                self._events.register(pipe, select.EPOLLHUP)
            forks.call("starting a vetting", ask_init)


@cache
def _modules() -> dict[str, object]:
    """Without importing them, which would load what only the fork needs."""
    from importlib.util import find_spec

    names = (f"{vetting.__name__}.{name}" for name in vetting.MODULES)
    return {n: find_spec(n).loader.get_code(n) for n in names}  # type: ignore[union-attr]
