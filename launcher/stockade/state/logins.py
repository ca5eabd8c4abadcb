"""The log-ins that `stockade login` keeps: one file for each agent, which all runs share.

A refresh token may work only once, so whoever spends one holds the lock from reading it until its
successor is on the disk. Readers need no lock.
"""

import fcntl
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from stockade.errors import StockadeError
from stockade.state.folder import State
from stockade.typed import Any, NamedTuple

_ROOM = 256 * 1024
_EARLY_SECONDS = 300
# A sandbox can provoke a 401 at will, and ten runs must not each repeat a refresh that failed.
_PAUSE_SECONDS, _RETRY_SECONDS = 60, 5


class Login(NamedTuple):
    """One agent's log-in. Only the first three fields are secret."""

    access: str
    refresh: str  # empty for an API key
    client: dict[str, str]  # the fields by which the agent named itself to the token server
    issued: float
    expires: float | None  # None if the server did not say
    shown: dict[str, Any]  # the token server's first reply, with placeholders
    file: str = ""  # the agent's log-in file, which it made from that reply
    kept: dict[str, dict[str, Any]] = {}  # noqa: RUF012  # from its other files, by path in the home
    forced: bool = False  # the last refresh followed a 401
    failure: str = ""  # why the last refresh failed
    failed: float = 0
    ended: bool = False  # that failure was the server's refusal

    @property
    def expired(self) -> bool:
        return self.expires is not None and time.time() >= self.expires

    def due(self, rejected: str) -> bool:
        """Is it time for a refresh? `rejected` is an access token that was answered with 401."""
        now = time.time()
        if not self.refresh or 0 <= now - self.failed < (
            _PAUSE_SECONDS if self.ended else _RETRY_SECONDS
        ):
            return False
        if rejected == self.access and not (
            self.forced and 0 <= now - self.issued < _PAUSE_SECONDS
        ):
            return True
        if self.expires is None:
            return False
        return now >= self.expires - min(_EARLY_SECONDS, (self.expires - self.issued) / 10)


class Store:
    """Where one log-in is kept."""

    def __init__(self, state: State, agent: str, *, new: bool = False) -> None:
        """A `new` one has tokens, and waits for the agent to save its file."""
        self.agent = agent
        self._stem = state.join("logins", agent + ".new" * new)
        self.path, self._draft = f"{self._stem}.json", f"{self._stem}.draft"

    def load(self) -> Login | None:
        try:
            return _read(self.path)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, TypeError) as error:
            why = error.strerror if isinstance(error, OSError) else "it is damaged"
            raise StockadeError(
                f"cannot read the log-in for {self.agent}: {why}",
                where=self.path,
                hint=f"run: stockade login {self.agent}, with --remove to go on without it",
            ) from None

    @contextmanager
    def lock(self, name: str = "lock", flags: int = 0) -> Iterator[None]:
        os.makedirs(os.path.dirname(self.path), 0o700, exist_ok=True)
        with open(os.open(f"{self._stem}.{name}", os.O_RDWR | os.O_CREAT, 0o600)) as file:
            fcntl.flock(file, fcntl.LOCK_EX | flags)
            yield

    @contextmanager
    def changing(self) -> Iterator[Callable[[Login], None]]:
        """Yields the way to save. Its room is taken first, so a full disk spends no token."""
        with self.lock():
            with suppress(FileNotFoundError, ValueError, TypeError):
                _read(self._draft)  # it is whole, so its writer was killed before the last step
                os.replace(self._draft, self.path)
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
            with open(os.open(self._draft, flags, 0o600), "wb") as draft:

                def save(login: Login) -> None:
                    draft.write(json.dumps(login._asdict()).encode())
                    draft.truncate()
                    os.fsync(draft.fileno())
                    os.replace(self._draft, self.path)
                    folder = os.open(os.path.dirname(self.path), os.O_RDONLY)
                    os.fsync(folder)
                    os.close(folder)

                try:
                    os.posix_fallocate(draft.fileno(), 0, _ROOM)
                    yield save
                finally:
                    if not draft.tell():
                        os.unlink(self._draft)

    def save(self, login: Login) -> None:
        with self.changing() as save:
            save(login)

    def remove(self) -> bool:
        """Returns whether there was one."""
        with self.lock():
            found = os.path.lexists(self.path)
            for path in (self._draft, self.path):
                with suppress(FileNotFoundError):
                    os.unlink(path)
            return found


def _read(path: str) -> Login:
    with open(path, "rb") as file:
        fields = dict(json.loads(file.read().rstrip(b"\0")))
    return Login(**{key: fields[key] for key in Login._fields if key in fields})
