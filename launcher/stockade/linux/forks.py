"""Work done in a short-lived copy of this process, so that what it reads never enters this one."""

import marshal
import os
import signal
from collections.abc import Callable
from contextlib import ExitStack, suppress

from stockade.errors import StockadeError
from stockade.linux import kernel
from stockade.linux.children import die_with
from stockade.typed import Generic, TypeVar, cast

T = TypeVar("T")


class Fork(Generic[T]):
    """The job returns plain data. It keeps the terminal, on which a program may ask a question."""

    def __init__(
        self,
        name: str,
        job: Callable[[], T],
        stack: ExitStack,
        afterwards: Callable[[], object] = lambda: None,
    ) -> None:
        self._name = name
        self._answer, writing = os.pipe()
        stack.callback(os.close, self._answer)
        parent = os.getpid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, every exit status is lost
        with open(writing, "wb") as file:  # closed also when no process can be made
            self._pid = os.fork()
            if not self._pid:
                try:
                    kernel.forbid_tracing()
                    die_with(parent)
                    file.write(_outcome(name, job))
                    file.close()
                    afterwards()
                finally:
                    os._exit(0)  # never unwind into the parent's code
        stack.callback(self.stop)

    def result(self) -> T:
        """What the job returned. What it raised comes as a StockadeError."""
        with open(self._answer, "rb", closefd=False) as file:
            try:
                value, error, hint = marshal.loads(file.read())
            except EOFError:
                raise StockadeError(f"{self._name} was cut short") from None
        if error:
            raise StockadeError(error, hint=hint)
        return cast(T, value)

    def stop(self) -> None:
        """May be called twice."""
        if pid := self._pid:
            self._pid = 0
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def call(name: str, job: Callable[[], T]) -> T:
    with ExitStack() as stack:
        return Fork(name, job, stack).result()


def _outcome(name: str, job: Callable[[], object]) -> bytes:
    try:
        return marshal.dumps((job(), "", ""))  # type: ignore[arg-type]
    except StockadeError as error:
        message, hint = str(error), error.hint
    except OSError as error:
        message, hint = f"{error.filename or name}: {error.strerror or error}", ""
    except Exception as error:
        import traceback

        # Without the exception's own words, which could quote a secret.
        message = f"internal error in {name}: {type(error).__name__}"
        hint = "".join(traceback.format_tb(error.__traceback__))
    return marshal.dumps((None, message, hint))
