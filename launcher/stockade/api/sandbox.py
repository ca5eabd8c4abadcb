"""A policy, and the ways to run something under it."""

import json
import os
import socket
import subprocess
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from stockade.api import launching, results
from stockade.api.results import Explanation, Process, Result, StrPath
from stockade.api.started import StartedSandbox

if TYPE_CHECKING:
    from stockade.api.asynchronous import Starting

Profile = StrPath | Mapping[str, Any]


class Sandbox:
    """A policy: the usual layers, then these profiles, each a name, a path or a mapping."""

    def __init__(
        self,
        profiles: Sequence[Profile] = (),
        workspace: StrPath | None = None,
        *,
        project_profile: bool = True,
    ) -> None:
        if isinstance(profiles, str | os.PathLike | Mapping):
            raise TypeError("profiles is a list")
        given = [p if isinstance(p, Mapping | str) else os.path.abspath(p) for p in profiles]
        self._policy = {
            "profiles": json.loads(json.dumps(given, default=_plain)),
            "workspace": workspace and os.path.abspath(workspace),
            "project_profile": project_profile,
        }

    def _launch(self, argv: Sequence[StrPath], **options: Any) -> tuple[Process, socket.socket]:
        if (
            isinstance(argv, str)
            or not argv
            or options.keys() & {"shell", "executable", "pass_fds"}
        ):
            raise TypeError("give a list of arguments, and no shell, executable or pass_fds")
        request = {"argv": [os.fspath(word) for word in argv], "cwd": bool(options.get("cwd"))}
        process, channel = launching.start(self._policy | request, **options)
        process.args = list(argv)
        reply = launching.reply(process, channel)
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
        process, channel = self._launch(argv, **results.with_pipes(options, input, capture_output))
        with channel, results.of_run(process.run_id):
            result = results.complete(process, input, timeout)
            launching.reply(process, channel)
        if check:
            result.check_returncode()
        return result

    def start(
        self, *, name: str | None = None, env: Mapping[str, str] | None = None
    ) -> StartedSandbox:
        """One sandbox for many commands. `env` is the launcher's: the policy says what passes."""
        request: dict[str, Any] = {"argv": [], "name": name, "owner": os.getpid()}
        # In a session of its own, Ctrl-C at a prompt or in a notebook leaves it running.
        process, channel = launching.start(
            self._policy | request,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        return StartedSandbox(process, channel)

    def start_async(
        self, *, name: str | None = None, env: Mapping[str, str] | None = None
    ) -> "Starting":
        """As `start`, for `async with` or `await`."""
        from stockade.api.asynchronous import Starting

        return Starting(partial(self.start, name=name, env=env))

    def explain(self, subject: StrPath) -> Explanation:
        """The verdict on a path, HOST[:PORT], a URL or '$NAME'."""
        request = self._policy | {"subject": os.fspath(subject)}
        process, channel = launching.start(request, stdin=subprocess.DEVNULL)
        with process, channel:
            return Explanation(**launching.reply(process, channel))


def _plain(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else os.fspath(value)  # type: ignore[call-overload]
