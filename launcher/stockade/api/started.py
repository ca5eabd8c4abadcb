"""A sandbox that stays, for many commands."""

import errno
import os
import select
import socket
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

from stockade.api import launching, results
from stockade.api.process import InnerProcess, words
from stockade.api.results import Process, Refusal, Result, StrPath
from stockade.errors import StockadeError, explained
from stockade.run.starters import EndedError, LiveRun
from stockade.sandbox.handle import Order
from stockade.state import runs

READ_LIMIT = 1 << 30


class StartedSandbox:
    """What `Sandbox.start` returns. Threads may share it.

    It ends with `close`, its `with` block, or this process.
    """

    def __init__(self, launcher: Process, channel: socket.socket) -> None:
        self._launcher, self._channel, self._owner = launcher, channel, os.getpid()
        reply = launching.reply(launcher, channel)
        self.run_id: str = reply["run"]
        launcher.run_id = self.run_id
        self._ending = threading.Lock()
        self._end: StockadeError | None = None
        self._kept: set[InnerProcess] = set()  # one that is dropped would be killed
        self._decided: dict[str, tuple[str, str]] = {}
        with self._named():
            self._run = LiveRun(runs.Record(self.run_id, os.path.dirname(reply["log"]), {}))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with suppress(*[StockadeError] * bool(kind)):  # or it would hide the block's own
            self.close()

    def close(self) -> None:
        """Kills what still runs, and waits for the last sweep. Raises if the boundary failed."""
        if os.getpid() == self._owner:
            with suppress(OSError):
                self._channel.shutdown(socket.SHUT_WR)
            try:
                self._learn_end()
            finally:
                self._run.close()
                self._kept.clear()

    def _learn_end(self) -> None:
        with self._ending:
            if self._end:
                return
            try:
                with self._launcher, self._channel:
                    ending = launching.reply(self._launcher, self._channel)["ending"]
            except StockadeError as error:
                self._end = error
                raise
            self._end = StockadeError(f"run {self.run_id} has ended: {ending}")

    @contextmanager
    def _named(self) -> Iterator[None]:
        with results.of_run(self.run_id):
            try:
                if self._end:
                    raise EndedError("")
                yield
            except EndedError:
                if os.getpid() != self._owner:
                    raise
                self._learn_end()
                assert self._end
                raise StockadeError(str(self._end), hint=self._end.hint) from None
            except OSError as error:
                if error.errno == errno.EMFILE:
                    raise explained(error) from None
                raise

    @property
    def refused(self) -> list[Refusal]:
        """So far, of all its commands."""
        return results.refusals(self._run.record.log_path)

    def _variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """`{**os.environ, ...}` is how people add a variable. It must not let all the others in."""
        same = {name for name, value in env.items() if os.environ.get(name) == value}
        copied = same if 2 * len(same) > len(os.environ) else ()
        given = {name: value for name, value in env.items() if name not in copied}
        if new := given.keys() - self._decided.keys():
            self._decided = self._decided if len(self._decided) < 10_000 else {}
            self._decided |= self._run.call("variables", list(new)).result
        for name in given:
            match self._decided.get(name) or self._run.call("variables", [name]).result[name]:
                case ["denied", rule]:
                    raise StockadeError(f"{name} is kept out of the sandbox", where=rule)
                case ["placeholder", rule]:
                    hint = "leave it out: commands have its placeholder"
                    raise StockadeError(f"{name} is a credential", where=rule, hint=hint)
        return given

    def _start(
        self,
        argv: Sequence[StrPath],
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> InnerProcess:
        line, variables = self._run.command_line(words(argv)), self._variables(env) if env else {}
        process = InnerProcess(self._run, Order(line, (), variables, os.fspath(cwd or "")), options)
        process.args = list(argv)
        return process

    def popen(self, argv: Sequence[StrPath], **options: Any) -> Process:
        """Like `subprocess.Popen`. `env` is added to the sandbox's variables."""
        with self._named():
            self._kept -= {each for each in list(self._kept) if each.poll() is not None}
            self._kept.add(process := self._start(argv, **options))
            process.relay()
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
        """Like `subprocess.run`. A timeout kills all that the command has started."""
        with self._named():
            process = self._start(argv, **results.with_pipes(options, input, capture_output))
            result = results.complete(process, input, timeout)
            _require_whole(process)
        if check:
            result.check_returncode()
        return result

    def read(
        self, path: StrPath, *, limit: int = READ_LIMIT, timeout: float | None = None
    ) -> bytes:
        """A file, as the sandbox sees it. One of more than `limit` bytes raises OSError."""
        with self._copying("read", path, "stdout") as process:
            assert process.stdout
            data, deadline = bytearray(), timeout and time.monotonic() + timeout
            os.set_blocking(process.stdout.fileno(), False)  # see results.unblocked
            (poller := select.poll()).register(process.stdout, select.POLLIN)
            while poller.poll(deadline and max(0, deadline - time.monotonic()) * 1000):
                if (part := process.stdout.read(1 << 16)) == b"":
                    process.wait(timeout)
                    return bytes(data)
                data += part or b""
                if len(data) > limit:
                    raise OSError(errno.EFBIG, f"larger than {limit} bytes", os.fspath(path))
            raise subprocess.TimeoutExpired(process.args, timeout or 0)

    def write(self, path: StrPath, data: str | bytes, *, timeout: float | None = None) -> None:
        """As the sandbox would, making the folders above it. Text is written as UTF-8."""
        content = data.encode() if isinstance(data, str) else memoryview(data).tobytes()
        with self._copying("write", path, "stdin") as process:
            process.communicate(content, timeout)

    @contextmanager
    def _copying(self, job: str, path: StrPath, pipe: str) -> Iterator[InnerProcess]:
        with self._named():
            order = Order(words([path]), (), job=job)
            options = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
            options |= {pipe: subprocess.PIPE, "bufsize": 0}
            with InnerProcess(self._run, order, options) as process:
                try:
                    yield process
                except BaseException:
                    process.kill()
                    raise
            _require_whole(process)
            if code := process.command.exec_error or process.returncode:
                code = code if code < 128 else errno.EINTR
                raise OSError(code, os.strerror(code), os.fspath(path))


def _require_whole(process: InnerProcess) -> None:
    if process.command.lost:
        raise EndedError(f"run {process.run_id} has ended")
