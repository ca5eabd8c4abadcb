"""Notices what fails inside with no request to the gateway, and says what would mend it.

That is a call to a closed port, a server that this machine cannot reach, a hidden .env, and a file
that is quarantined.
"""

import os
import socket
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from ipaddress import ip_address

from stockade.gateway.admit import Admission
from stockade.gateway.notes import Notes
from stockade.gateway.refusals import Refusals
from stockade.gateway.rules.decide import Target
from stockade.gateway.transport.listeners import Listeners
from stockade.gateway.transport.netns import LOOPBACKS, Namespace
from stockade.linux import tcp
from stockade.policy.model import Published
from stockade.state import audit
from stockade.state.events import Hint, Publish
from stockade.workspace import channel

LOOK_SECONDS = 0.5
_MAX_HINTS = 5  # of each kind
_EPHEMERAL = 32768  # a port that the kernel picks is a test's or a helper's, and no page to open


class Lookout:
    """For the gateway's main thread. It changes nothing of what is allowed."""

    def __init__(
        self,
        admission: Admission,
        listeners: Listeners,
        namespace: Namespace,
        refusals: Refusals,
        notes: Notes,
        ports: Mapping[Published, Publish],
    ) -> None:
        self._admission, self._listeners = admission, listeners
        self._refusals, self._notes = refusals, notes
        self._picked = [each for asked, each in ports.items() if not asked.host]
        self._inside = namespace.asker
        self._served: set[int] = set()  # inside, at the last look
        self._ever_served: set[int] = set()
        self._called: set[int] = set()  # in vain, since the last look
        self._given: list[Hint] = []
        self._unsaid: list[tuple[str, bool]] = []
        self._log_read = notes.log_start
        self._next = time.monotonic() + LOOK_SECONDS
        if notes.opens is not None:
            listeners.follow(notes.opens, self._opened)

    def reset(self, receiver: socket.socket) -> None:
        with suppress(OSError):
            address, port = tcp.called(receiver)
            if address not in LOOPBACKS:
                self._direct(address, port)
            elif port not in self._called and not self._is_ours(port):
                # A client tries ::1 first, where a server on 127.0.0.1 does not answer.
                self._ever_served |= self._serving()
                if port not in self._ever_served:
                    self._called.add(port)
                    self._refusals.add(
                        f"nothing listens on localhost:{port} inside the sandbox",
                        "if the server runs outside, on the user's machine, "
                        + self._refusals.remedy("network.allow", f"--forward {port}"),
                    )

    def _direct(self, address: str, port: int) -> None:
        """An allowed host, on a port where the gateway does not listen."""
        admission, host = self._admission, ip_address(address)
        target = Target("direct", admission.names.get(host, host), port)
        if target.host == host and not admission.judge.ports(host):
            return  # one of the sandbox's own addresses
        if not (decision := admission.judge.host(target.host, port)).allowed:
            admission.journal.connect(target, decision)
        elif (str(target.host), port) not in self._listeners:
            reason = "without the proxy, a port must be named in a rule before the host's lookup"
            admission.journal.unreachable(target, reason)

    def _is_ours(self, port: int) -> bool:
        return any((host, port) in self._listeners for host in ("localhost", "sandbox"))

    def _serving(self) -> set[int]:
        return tcp.listening(self._inside) if self._inside else set()

    def _opened(self, descriptor: int) -> None:
        os.read(descriptor, 4096)
        names, flag = self._notes.env_files, f"--stand-in {self._notes.stand_in}"
        hint = Hint("hidden", ", ".join(names[:5]) + ", ..." * (len(names) > 5), flag)
        settable = not self._refusals.managed.forbids("env.set")
        if self._give(hint, f"for other values, start again with {flag}", terminal_only=True):
            self._refusals.add(
                f"{hint.cause}, so its variables are missing",
                f"the user can give it made-up values, by starting a new run with: {flag}",
                *["or pass one variable with: --env NAME=VALUE"] * settable,
            )

    def look(self) -> None:
        """Call it at any time. What is over before the next look is left to the run's summary."""
        if time.monotonic() < self._next:
            return
        self._next = time.monotonic() + LOOK_SECONDS
        with suppress(OSError):  # the watcher writes these, in a process of its own
            log = os.path.join(self._notes.folder, audit.FILE_NAME)
            taken, self._log_read = audit.quarantines(log, self._log_read)
            for event in taken:
                self._refusals.note(event)
        with suppress(OSError):
            before, self._served = self._served, self._serving()
            self._ever_served |= self._served
            for port in sorted(before & self._served):
                if port < _EPHEMERAL and not self._is_ours(port):
                    self._unpublished(port)
            # Said at the start too, but a dev server may have cleared the screen since.
            for each in [each for each in self._picked if each.inside in before & self._served]:
                self._picked.remove(each)
                self._unsaid.append((each.address, True))
            self.finish()
            while self._unsaid:
                with closing(channel.connect(self._notes.folder)) as watcher:
                    watcher.send("hint", *self._unsaid.pop(0))

    def _unpublished(self, port: int) -> None:
        flag = f"--publish {'0:' * (port < 1024)}{port}"
        locked = self._refusals.managed.forbids("network.publish")
        hint = Hint("listening", str(port), locked or flag)
        if self._give(hint, locked or f"to reach it: {self._notes.allow} {flag}"):
            remedy = self._refusals.remedy("network.publish", flag)
            self._refusals.add(hint.cause, f"to open it in a browser, {remedy}")

    def finish(self) -> None:
        called, self._called = self._called - self._ever_served, set()
        if not (called and self._inside):
            return
        with suppress(OSError), tcp.asker() as outside:
            if called := called & tcp.listening(outside):
                # The caller may have waited for a server inside, which came and went unseen.
                for port in sorted(called - tcp.connected(self._inside)):
                    locked = self._refusals.managed.forbids("network.forward")
                    hint = Hint("called", str(port), locked or f"--forward {port}")
                    if not self._is_ours(port):
                        self._give(hint, locked or f"to let it: {self._notes.allow} {hint.hint}")

    def _give(self, hint: Hint, remedy: str, *, terminal_only: bool = False) -> bool:
        if hint in self._given or sum(h.kind == hint.kind for h in self._given) >= _MAX_HINTS:
            return False
        self._given.append(hint)
        self._admission.journal.write(hint)
        self._unsaid.append((f"{hint.cause}; {remedy}", terminal_only))
        return True
