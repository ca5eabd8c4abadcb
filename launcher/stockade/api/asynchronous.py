"""A started sandbox for asyncio. Each call waits in a thread of its own, so none queues."""

import asyncio
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent import futures
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import IO, Any, Self, TypeVar

from stockade.api.process import ON_START, InnerProcess
from stockade.api.results import Process, Refusal, Result, StrPath, of_run
from stockade.api.started import StartedSandbox

T = TypeVar("T")


def _in_thread(work: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def call() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future


async def _call(work: Callable[[], T], undo: Callable[[Future[T]], object]) -> T:
    """If the task is cancelled, `undo` is done before that goes on."""
    future = _in_thread(work)
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        with suppress(Exception):
            await asyncio.wrap_future(_in_thread(partial(undo, future)))
        raise


class AsyncProcess:
    """A running command, as in `asyncio.subprocess`. `kill` ends all that it has started."""

    stdin: asyncio.StreamWriter | None = None
    stdout: asyncio.StreamReader | None = None
    stderr: asyncio.StreamReader | None = None

    def __init__(self, process: Process) -> None:
        assert isinstance(process, InnerProcess)
        self._exec_error = process.command.exec_error
        self._process, self.run_id = process, process.run_id
        self.send_signal, self.terminate = process.send_signal, process.terminate
        self.kill = process.kill
        self._ended = _in_thread(process.wait)

    async def _connect(self) -> None:
        loop, process = asyncio.get_running_loop(), self._process

        async def reading(pipe: IO[bytes]) -> asyncio.StreamReader:
            reader = asyncio.StreamReader()
            await loop.connect_read_pipe(partial(asyncio.StreamReaderProtocol, reader), pipe)
            return reader

        self.stdout = await reading(process.stdout) if process.stdout else None
        self.stderr = await reading(process.stderr) if process.stderr else None
        if process.stdin:
            protocol = partial(asyncio.StreamReaderProtocol, asyncio.StreamReader())
            self.stdin = asyncio.StreamWriter(
                *await loop.connect_write_pipe(protocol, process.stdin), None, loop
            )

    @property
    def returncode(self) -> int | None:
        return self._process.returncode

    @property
    def refused(self) -> list[Refusal]:
        return self._process.refused

    async def wait(self) -> int:
        return await asyncio.wrap_future(self._ended)

    async def communicate(self, input: bytes | None = None) -> tuple[bytes | None, bytes | None]:
        async def feed() -> None:
            if self.stdin:
                with suppress(ConnectionError):  # it need not read its input
                    self.stdin.write(input or b"")
                    await self.stdin.drain()
                self.stdin.close()

        async def drain(stream: asyncio.StreamReader | None) -> bytes | None:
            return await stream.read() if stream else None

        _, stdout, stderr = await asyncio.gather(feed(), drain(self.stdout), drain(self.stderr))
        await self.wait()
        return stdout, stderr


class AsyncSandbox:
    """What `Sandbox.start_async` gives. Its calls are `StartedSandbox`'s.

    Cancelling `run`, `read` or `write` kills all that it has started.
    """

    def __init__(self, box: StartedSandbox) -> None:
        self._box, self.run_id = box, box.run_id

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await _call(partial(self._box.__exit__, *exception), Future.result)

    async def close(self) -> None:
        await _call(self._box.close, Future.result)

    @property
    def refused(self) -> list[Refusal]:
        return self._box.refused

    async def _killing(self, work: Callable[..., T], *arguments: Any, **options: Any) -> T:
        begun: Future[Process] = Future()

        def begin() -> T:
            ON_START.set(begun.set_result)
            return work(*arguments, **options)

        def kill(whole: Future[Any]) -> None:
            futures.wait([begun, whole], return_when=futures.FIRST_COMPLETED)
            if begun.done():
                begun.result().kill()

        with of_run(self.run_id):
            return await _call(begin, kill)

    async def run(self, argv: Sequence[StrPath], **options: Any) -> Result:
        return await self._killing(self._box.run, argv, **options)

    async def read(self, path: StrPath, **options: Any) -> bytes:
        return await self._killing(self._box.read, path, **options)

    async def write(self, path: StrPath, data: str | bytes, **options: Any) -> None:
        await self._killing(self._box.write, path, data, **options)

    async def popen(self, argv: Sequence[StrPath], **options: Any) -> AsyncProcess:
        """Its streams carry bytes."""
        if options.keys() & {"text", "encoding", "errors", "universal_newlines", "bufsize"}:
            raise TypeError("an asynchronous process has unbuffered streams of bytes")
        start = partial(self._box.popen, argv, bufsize=0, **options)
        process = AsyncProcess(await _call(start, lambda started: started.result().kill()))
        try:
            await process._connect()
        except BaseException:
            process.kill()
            raise
        return process


class Starting:
    """A sandbox that starts when it is awaited, or entered with `async with`."""

    def __init__(self, start: Callable[[], StartedSandbox]) -> None:
        self._start = start

    async def __aenter__(self) -> AsyncSandbox:
        self._box = AsyncSandbox(await _call(self._start, lambda started: started.result().close()))
        return self._box

    async def __aexit__(self, *exception: object) -> None:
        await self._box.__aexit__(*exception)

    def __await__(self) -> Generator[Any, None, AsyncSandbox]:
        return self.__aenter__().__await__()
