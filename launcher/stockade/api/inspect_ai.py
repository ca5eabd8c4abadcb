"""`sandbox="stockade"` for Inspect AI, which finds this module by its entry point."""

import asyncio
import errno
import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from subprocess import DEVNULL, PIPE
from typing import Any, Self

from inspect_ai import util

from stockade.api.asynchronous import AsyncProcess, AsyncSandbox
from stockade.api.sandbox import Profile, Sandbox
from stockade.errors import StockadeError

# A sample works in a home of its own. No file of the host's is there to guard, or to remove.
_SAMPLE: Profile = {"workspace": "none", "home": "temporary"}
_LINGER_SECONDS = 0.2  # a server that a command leaves behind keeps its pipes open


class _Tail:
    """The end of one stream. It reads on after the command, or what is left would get SIGPIPE."""

    def __init__(self, stream: asyncio.StreamReader | None) -> None:
        assert stream
        self._data, self._limit = bytearray(), util.SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        self.reading = asyncio.create_task(self._read(stream))

    async def _read(self, stream: asyncio.StreamReader) -> None:
        while data := await stream.read(1 << 16):
            self._data += data
            del self._data[: -self._limit]

    def take(self) -> str:
        self._limit = 1
        return self._data.decode(errors="replace")


@util.sandboxenv(name="stockade")
class StockadeEnvironment(util.SandboxEnvironment):
    """One started sandbox for each sample. The config is a profile's name or path."""

    def __init__(self, box: AsyncSandbox) -> None:
        super().__init__()
        self._box = box
        self._readers: set[asyncio.Task[None]] = set()

    @classmethod
    def default_concurrency(cls) -> int:
        return 4 * (os.cpu_count() or 1)

    @classmethod
    async def sample_init(cls, task_name: str, config: object, metadata: object) -> dict[str, Self]:
        if not isinstance(config, str | None):
            raise StockadeError("the config of a Stockade sandbox is a profile's name or path")
        profiles = [_SAMPLE, *([] if config is None else [config])]
        return {"default": cls(await Sandbox(profiles, project_profile=False).start_async())}

    @classmethod
    async def sample_cleanup(
        cls, task_name: str, config: object, environments: dict[str, Any], interrupted: bool
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls)._box.close()

    @contextmanager
    def _as(self, user: str | None) -> Iterator[None]:
        own = {None, str(os.getuid())}
        with suppress(KeyError):
            own.add(pwd.getpwuid(os.getuid()).pw_name)
        if user not in own:
            raise util.SandboxUserUnsupportedError(f"a Stockade sandbox has no user {user!r}")
        try:
            yield
        except StockadeError as error:
            raise util.SandboxUnavailableError(str(error)) from error

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> Any:
        with self._as(user):
            stdin = DEVNULL if input is None else PIPE
            process = await self._box.popen(
                cmd, cwd=cwd, env=env, stdin=stdin, stdout=PIPE, stderr=PIPE
            )
        tails = _Tail(process.stdout), _Tail(process.stderr)
        for tail in tails:
            self._readers.add(tail.reading)
            tail.reading.add_done_callback(self._readers.discard)
        try:
            async with asyncio.timeout(timeout):
                status = await _complete(process, input)
        except BaseException as error:
            process.kill()
            if not isinstance(error, TimeoutError):
                raise
            raise util.SandboxTimeoutError(
                f"Command timed out after {timeout} seconds",
                truncated_output="".join(tail.take() for tail in tails),
                reason="command",
            ) from None
        await asyncio.wait([tail.reading for tail in tails], timeout=_LINGER_SECONDS)
        if process._exec_error == errno.EACCES:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        return util.ExecResult(status == 0, status, tails[0].take(), tails[1].take())

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        with self._as(user):
            await self._box.write(file, contents)

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        limits = util.SandboxEnvironmentLimits
        try:
            with self._as(user):
                data = await self._box.read(file, limit=limits.MAX_READ_FILE_SIZE)
        except OSError as error:
            if error.errno != errno.EFBIG:
                raise
            raise util.OutputLimitExceededError(limits.MAX_READ_FILE_SIZE_STR, None) from None
        return data.decode() if text else data

    async def connection(self, *, user: str | None = None) -> Any:
        with self._as(user):
            command = f"stockade exec {self._box.run_id} bash"
            return util.SandboxConnection(type="stockade", command=command)

    def default_polling_interval(self) -> float:
        return 0.2


async def _complete(process: AsyncProcess, input: str | bytes | None) -> int:
    if process.stdin and input is not None:
        process.stdin.write(input.encode() if isinstance(input, str) else input)
        process.stdin.close()  # once all of it is written, or the command has closed its end
    return await process.wait()
