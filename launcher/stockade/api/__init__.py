"""The Python API. It changes no state itself.

Each call starts a launcher process of its own, so threads share nothing.
"""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from stockade.errors import StockadeError
from stockade.fs.paths import PACKAGE
from stockade.messages import say
from stockade.state import audit, events

StrPath = str | os.PathLike[str]
Profile = StrPath | Mapping[str, Any]

# -P keeps the current folder, which may be the workspace, off the module path.
_LAUNCHER = (
    f"import sys; sys.path.append({os.path.dirname(PACKAGE)!r}); "
    "from stockade.api.launcher import main; main()"
)


@dataclass(frozen=True)
class Refusal:
    """A connection or request that was refused, or a file that was quarantined."""

    kind: str  # network or file
    subject: str  # HOST:PORT, a name that was looked up, or a path
    reason: str


@dataclass(frozen=True)
class Explanation:
    """The policy's verdict on one subject, and the rule that gave it."""

    subject: str
    kind: str  # path, host or variable
    verdict: str
    reason: str
    rule: str | None
    hint: str | None


class Process(subprocess.Popen[Any]):
    """A running sandbox. `kill` ends all of it; other signals go to the command."""

    run_id: str
    _log: str

    @property
    def refused(self) -> list[Refusal]:
        """So far."""
        found = []
        for event in audit.incidents(self._log, say):
            if isinstance(event, events.Quarantine):
                found.append(Refusal("file", event.path, event.rule))
            elif isinstance(event, events.Decided) and event.decision == events.DENY:
                host = f"[{event.host}]" if ":" in event.host and event.port else event.host
                subject = f"{host}:{event.port}" if event.port else host
                found.append(Refusal("network", subject, event.reason))
        return found


class Result(subprocess.CompletedProcess[Any]):
    """A finished run, with its id and what it was refused."""

    run_id: str
    refused: list[Refusal]


class Sandbox:
    """A policy: the usual layers, then these profiles, each a name, a path or a mapping."""

    def __init__(self, profiles: Sequence[Profile] = (), workspace: StrPath | None = None) -> None:
        if isinstance(profiles, str | os.PathLike | Mapping):
            raise TypeError("profiles is a list")
        given = [p if isinstance(p, Mapping | str) else os.path.abspath(p) for p in profiles]
        self._policy = {
            "profiles": json.loads(json.dumps(given, default=_plain)),
            "workspace": workspace and os.path.abspath(workspace),
        }

    def _start(self, request: dict[str, Any], **options: Any) -> tuple[Process, socket.socket]:
        near, far = socket.socketpair()
        with far:
            argv = [sys.executable, "-P", "-c", _LAUNCHER, str(far.fileno())]
            process = Process(argv, pass_fds=[far.fileno()], **options)
        with suppress(ConnectionError):  # the reply says that it died
            near.sendall(json.dumps(self._policy | request).encode() + b"\n")
        return process, near

    def _launch(self, argv: Sequence[StrPath], **options: Any) -> tuple[Process, socket.socket]:
        if (
            isinstance(argv, str)
            or not argv
            or options.keys() & {"shell", "executable", "pass_fds"}
        ):
            raise TypeError("give a list of arguments, and no shell, executable or pass_fds")
        request = {"argv": [os.fspath(word) for word in argv], "cwd": bool(options.get("cwd"))}
        process, channel = self._start(request, **options)
        process.args = list(argv)
        reply = _reply(process, channel)
        process.run_id, process._log = reply["run"], reply["log"]
        return process, channel

    def popen(self, argv: Sequence[StrPath], **options: Any) -> Process:
        """Like `subprocess.Popen`. Returns once the boundary is checked, or raises StockadeError.

        `env` is the launcher's: the policy says what passes. The command starts in `cwd`.
        """
        process, channel = self._launch(argv, **options)
        channel.close()
        return process

    def run(
        self,
        argv: Sequence[StrPath],
        *,
        input: str | bytes | None = None,
        capture_output: bool = False,
        timeout: float | None = None,
        check: bool = False,
        **options: Any,
    ) -> Result:
        """Like `subprocess.run`. Raises StockadeError where `stockade run` would exit with 125."""
        if capture_output:
            options |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        if input is not None:
            options["stdin"] = subprocess.PIPE
        process, channel = self._launch(argv, **options)
        with process, channel:
            try:
                stdout, stderr = process.communicate(input, timeout)
            except BaseException:
                process.kill()
                raise
            _reply(process, channel)
        result = Result(process.args, process.returncode, stdout, stderr)
        result.run_id, result.refused = process.run_id, process.refused
        if check:
            result.check_returncode()
        return result

    def explain(self, subject: StrPath) -> Explanation:
        """The verdict on a path, HOST[:PORT], a URL or '$NAME'."""
        process, channel = self._start({"subject": os.fspath(subject)}, stdin=subprocess.DEVNULL)
        with process, channel:
            return Explanation(**_reply(process, channel))


def _plain(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else os.fspath(value)  # type: ignore[call-overload]


def _reply(process: Process, channel: socket.socket) -> dict[str, Any]:
    line = b""
    with channel.makefile("rb", buffering=0) as stream, suppress(ConnectionError):
        line = stream.readline()
    reply: dict[str, Any] = json.loads(line) if line else {"error": "the launcher died", "hint": ""}
    if "error" in reply:
        with process, channel:
            raise StockadeError(reply["error"], hint=reply["hint"])
    return reply
