"""The one exception, and the exit codes that are Stockade's own."""

import errno
import sys
from collections.abc import Iterable

EXIT_BLOCKED = 123
EXIT_TIME_LIMIT = 124
EXIT_REFUSED = 125


class StockadeError(Exception):
    """Stockade refused to start a run, or stopped one because its boundary failed."""

    run_id: str | None = None  # None if it came before there was a run

    def __init__(self, message: str, *, where: object = None, hint: str = "") -> None:
        super().__init__(f"{where}: {message}" if where else message)
        self.hint = hint


def nearest(word: str, choices: Iterable[str]) -> str:
    """A hint for a mistyped word: the closest choice, or else all of them."""
    import difflib

    known = sorted(choices)
    close = difflib.get_close_matches(word[:80].lower(), known, n=1)
    return f"did you mean '{close[0]}'?" if close else f"choose from: {', '.join(known)}"


def install_extra(name: str) -> str:
    """A hint. Any other pip would not find Stockade installed, and fetch whatever has its name."""
    import shlex

    return shlex.join([sys.executable, "-m", "pip", "install", f"stockade[{name}]"])


def explained(error: Exception) -> StockadeError:
    """Any failure as one of Stockade's own. Even a bug must not pass for the command's status."""
    if isinstance(error, StockadeError):
        return error
    if isinstance(error, OSError) and error.errno == errno.EMFILE:
        hint = "raise the limit with 'ulimit -n', or in a program with resource.setrlimit"
        return StockadeError("too many files are open", hint=hint)
    if isinstance(error, OSError):
        return StockadeError(
            f"{error.filename}: {error.strerror}" if error.filename else str(error)
        )
    import traceback

    return StockadeError("internal error", hint="".join(traceback.format_exception(error)))
