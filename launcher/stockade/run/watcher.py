"""The process that looks after the host's files during a run.

It works while the launcher is suspended, and if the launcher is killed it stays for the last sweep.
"""

import json
import os
import socket
from contextlib import suppress

from stockade.errors import StockadeError
from stockade.git.command import Git
from stockade.linux import kernel
from stockade.linux.children import Child
from stockade.plan.model import Plan
from stockade.run.context import Context
from stockade.run.watching import Loop
from stockade.sandbox.interface import Waiting
from stockade.workspace.protect.cleanup import Cleanup

_READY = b"ready"


class Watcher:
    """The launcher's handle. On any fault the watcher kills the sandbox, and `finish` says why."""

    def __init__(self, plan: Plan, sandbox: Waiting, run: Context) -> None:
        """It gets ready while the sandbox is built."""
        self._channel, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._begun = self._finished = False
        launcher = os.getpid()

        def watch() -> None:
            baseline, tracked = plan.watch.baseline, plan.watch.tracked
            git, name = Git(plan.untrusted.program), os.path.basename(run.folder)
            cleanup = Cleanup.start(name, baseline, tracked, git, run.state, run.log.record)
            Loop(plan, run, cleanup, far).run(sandbox, _READY)
            if plan.policy.workspace.value == "review":
                from stockade.workspace.review.held_changes import at_the_end

                at_the_end(run.folder, run.state, lambda: os.getppid() == launcher)

        def job() -> None:
            kernel.set_name("stockade-watch")  # `killall stockade` then leaves it to sweep
            fault: list[str] = []
            try:
                watch()
            except StockadeError as error:
                fault = [str(error), error.hint]
            except OSError as error:
                fault = [f"cannot guard the workspace, so the run was stopped: {error}", ""]
            far.send(json.dumps(fault).encode())
            while far.recv(1):  # to the supervisor, an exit before the end of this is a death
                pass

        with far:
            self.child = Child("the watcher", job, [far.fileno(), *run.log.descriptors])

    def guard(self, init: int) -> None:
        """Hand over the sandbox's first process, whose death ends all the others."""
        pidfd = kernel.pidfd_open(init)
        with suppress(ConnectionError):  # `begin` says what became of it
            socket.send_fds(self._channel, [b"%d" % init], [pidfd])
        os.close(pidfd)

    def _receive(self) -> None:
        message = b""
        with suppress(ConnectionResetError):
            message = self._channel.recv(1 << 16)
        self._finished = message != _READY
        if not message:
            hint = self.child.last_words()
            raise StockadeError("the watcher died, so the run was stopped", hint=hint)
        if self._finished and (fault := json.loads(message)):
            raise StockadeError(fault[0], hint=fault[1])

    def begin(self, forks: list[int]) -> None:
        self._begun = True
        self._receive()
        try:
            socket.send_fds(self._channel, [b"!"], forks)
        except ConnectionError:
            self._receive()

    def let_go(self) -> None:
        """It ends as soon as it has swept, and waits for no sandbox that is still to come."""
        self._channel.shutdown(socket.SHUT_WR)

    def finish(self) -> None:
        """Once the sandbox is gone: wait for the last sweep."""
        try:
            self.let_go()
            while not self._finished:
                self._receive()
        except StockadeError:
            if self._begun:  # otherwise the start has failed for a reason of its own
                raise
        finally:
            self.child.stop()
            self._channel.close()
