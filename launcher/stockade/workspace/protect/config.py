"""The private copy of a repository's config, which the sandbox's git reads and writes.

The store holds the copy, `base` (the host's file without credentials, as last merged in) and
`held` (the changes that the user has been told of). All that is in the copy's folder is hostile.
"""

import fcntl
import json
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from stockade.fs import tree
from stockade.fs.files import write_atomically
from stockade.git import config, hazards, repos
from stockade.git.command import Git, GitError
from stockade.git.config import Entry, InvalidConfig
from stockade.state.copies import Copy
from stockade.state.folder import State
from stockade.typed import TYPE_CHECKING

if TYPE_CHECKING:
    from stockade.git.edits import Changes
    from stockade.workspace.protect.sweep import Sweeper

_MAX_GROWTH = 1024 * 1024
_MAX_WORDS, _MAX_WORD = 2000, 30_000  # each change is the arguments of a call of git
_PROBED = stat.S_IFREG | 0o677  # a link's mode, with the bit that `git init` flips
_STALE_SECONDS = 1  # git holds its lock for a few milliseconds
_STILL_SECONDS = 0.1


class ConfigMirror:
    """Merges the host's changes into the copy, and passes on or holds the sandbox's."""

    def __init__(self, copy: Copy, git: Git, state: State) -> None:
        self._path, self._store, self._files = copy.path, copy.store, copy.files
        self._folder = os.path.dirname(copy.path)
        self._private = f"{copy.files}/config"
        self._git, self._state = git, state
        self._followed: bytes | None = None

    def prepare(self) -> None:
        if self._path.endswith(".worktree") and not tree.status(self._path):
            with suppress(FileExistsError), tree.reach(self._path) as name:
                os.mknod(name, 0o644)  # the link needs a file to be mounted on
        os.makedirs(self._files, 0o700, exist_ok=True)
        with self._alone():
            identity = b"%d" % os.stat(self._folder).st_ino
            if self._stored("folder") != identity:  # or a new clone would inherit the old one's
                self._begin(identity)
            self._follow(self._host(), wait=True)
            self._undo_probe()

    def _begin(self, identity: bytes) -> None:
        """A review has a store of its own, which starts as the one that other runs share."""
        shared = self._state.join("copies", os.path.basename(self._store))
        names = ("base", "held", "files/config")
        contents = dict.fromkeys(names, b"")
        if repos.contents(f"{shared}/folder") == identity:
            contents = {name: repos.contents(f"{shared}/{name}") for name in names[:2]}
            found = _read(f"{shared}/{names[2]}", len(contents["base"]) + _MAX_GROWTH)
            contents[names[2]] = contents["base"] if found is None else found
        self._replace(contents.pop(names[2]))
        for name, content in (contents | {"folder": identity}).items():
            write_atomically(f"{self._store}/{name}", content)

    def sync(self, sweeper: "Sweeper") -> None:
        # A file that the host is still writing is looked at again next time.
        with suppress(FileNotFoundError, NotADirectoryError, InvalidConfig):
            if (host := self._host()) != self._followed:
                with self._alone():
                    self._follow(self._host(), wait=False)
            # `git init` goes on to write other keys, and would fail if it met our lock.
            if self._probed() and time.time() - os.lstat(self._private).st_ctime > _STILL_SECONDS:
                with self._alone():
                    self._undo_probe()
            if config.reads_worktree_config(host):
                self._check_worktree_configs(sweeper)

    def _probed(self) -> bool:
        with suppress(FileNotFoundError, PermissionError):
            return os.lstat(self._private).st_mode == _PROBED
        return False

    def _undo_probe(self) -> None:
        """A second `git init` tests chmod on the config, is misled by the link, and drops modes."""
        if self._probed() and b"filemode = false" in (self._copy() or b""):
            self._lock_copy(wait=True)
            try:
                if (own := self._copy()) and b"filemode = false" not in self._stored("base"):
                    self._replace(own.replace(b"filemode = false", b"filemode = true"))
                elif own:
                    self._replace(own)
            finally:
                self._remove(f"{self._private}.lock")

    def _check_worktree_configs(self, sweeper: "Sweeper") -> None:
        """They were left writable if the host's git did not read them when the run began."""
        ours = (repo for repo in sweeper.baseline.repos if repo.common == self._folder)
        for folder in {folder for repo in ours for folder in repo[:2]}:
            if sweeper.writable(path := f"{folder}/config.worktree") and tree.status(path):
                area = hazards.Area(_mode, lambda file: tree.read(file, repos.MAX_FILE))
                if danger := hazards.in_new(folder, "config.worktree", area, self._git):
                    sweeper.take(path, *danger)
                    sweeper.redirected(path)

    def finish(self, sweeper: "Sweeper") -> None:
        if not tree.exists(self._store) or not tree.status(self._path):
            return
        with self._alone():
            self._undo_probe()
            if self._copy() == self._stored("base"):
                if self._stored("held"):
                    os.unlink(f"{self._store}/held")
                return
            try:
                if self._entries(self._copy()) is None:
                    self._start_again()
                    why = "its private copy was left unusable, and now matches it again"
                    sweeper.notice(self._path, why)
                else:
                    self._hand_over(sweeper)
            except GitError as error:
                if error.status is None and not isinstance(error, InvalidConfig):
                    raise
                sweeper.notice(self._path, f"the changes to it stay inside: {error}")

    def _hand_over(self, sweeper: "Sweeper") -> None:
        from stockade.git import edits

        self._follow(host := self._host(), wait=True)
        base = config.parse(self._git, self._stored("base"))
        own = self._entries(self._copy())
        changes = edits.between(config.well_formed(base), base if own is None else own)
        words = [word or "" for key, values in changes.items() for word in (key, *values)]
        if len(words) > _MAX_WORDS or any(len(word) > _MAX_WORD for word in words):
            sweeper.notice(self._path, "the changes to it are too large to hold, and stay inside")
            return
        # In a review the sandbox does not write the host's git directory, and nor does this.
        inert = edits.inert(changes, base) if sweeper.writable(f"{self._folder}/HEAD") else {}
        if sweeper.faults or len(self._state.unswept()) > 1:
            inert.pop(edits.WORKTREE_CONFIG, None)  # it would switch on files that are not swept
        passed = bool(inert) and self._write_host(host, self._edited(host, inert))
        if passed:
            self._follow(host := self._host(), wait=True)
            changes = {key: values for key, values in changes.items() if key not in inert}
        told = json.loads(self._stored("held") or "{}")
        # What an earlier run holds cannot be applied to a file that has changed since.
        if changes and (passed or any(told.get(key) != new for key, new in changes.items())):
            keys = ", ".join(list(changes)[:5]) + " and more" * (len(changes) > 5)
            why = f"changed inside only: {keys}"
            sweeper.hold(self._path, why, self._edited(host, changes), _mode(self._path))
        write_atomically(f"{self._store}/held", json.dumps(changes).encode())

    def _edited(self, host: bytes, changes: "Changes") -> bytes:
        from stockade.git import edits

        entries = config.parse(self._git, host)
        return edits.edited(self._git, host, entries, changes, f"{self._store}/draft")

    def _write_host(self, old: bytes, new: bytes) -> bool:
        """Under git's lock, but in place.

        A rename would take the link off the file in a parallel run's sandbox, which could also
        have written to the lock file.
        """
        with tree.reach(self._path) as name:
            try:
                os.mknod(f"{name}.lock", 0o600)
            except (FileExistsError, PermissionError):
                return False
            try:
                flags = os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK
                with suppress(PermissionError), open(os.open(name, flags), "r+b") as file:
                    if os.fstat(file.fileno()).st_nlink == 1 and file.read() == old:
                        # Room is reserved first, so that a full disk cannot cut the file short.
                        file.write(b"\n" * (len(new) - len(old)))
                        file.seek(0)
                        file.write(new.ljust(len(old), b"\n"))
                        file.truncate(len(new))
                        return True
                return False
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(f"{name}.lock")

    def _follow(self, host: bytes, *, wait: bool) -> None:
        """Bring the host's changes into the copy. Without `wait`, a busy copy is left for later."""
        base, new = self._stored("base"), self._without_credentials(host)
        if new != base or self._copy() is None:
            if not self._lock_copy(wait=wait):
                return
            try:
                own, merged = self._copy(), new
                if own != base and (ours := self._entries(own)) is not None:
                    from stockade.git import edits

                    old, theirs = self._entries(base) or [], config.parse(self._git, new)
                    if edits.between(theirs, entries := edits.merge(old, ours, theirs)):
                        merged = config.render(entries)
                self._replace(merged)
                write_atomically(f"{self._store}/base", new)
            finally:
                self._remove(f"{self._private}.lock")
        self._followed = host

    def _without_credentials(self, host: bytes) -> bytes:
        def compute() -> bytes | None:
            entries = config.parse(self._git, host)
            clean = config.without_credentials(entries)
            return None if clean == entries else config.render(clean)

        clean = self._state.cached(("copy", host), compute) if config.worth_reading(host) else None
        return host if clean is None else clean

    def _lock_copy(self, *, wait: bool) -> bool:
        lock, deadline = f"{self._private}.lock", time.monotonic() + 2 * _STALE_SECONDS
        while time.monotonic() < deadline:
            os.chmod(self._files, 0o700)
            with suppress(FileExistsError, PermissionError):
                os.mknod(lock, 0o600)
                return True
            with suppress(FileNotFoundError, PermissionError):
                if time.time() - os.lstat(lock).st_ctime > _STALE_SECONDS:
                    break
            if not wait:
                return False
            time.sleep(0.01)
        return True  # what is there is stale, and is taken over

    def _start_again(self) -> None:
        self._replace(self._stored("base"))
        self._remove(f"{self._private}.lock")

    def _replace(self, content: bytes) -> None:
        write_atomically(draft := f"{self._store}/next", content)
        os.chmod(self._files, 0o700)
        if stat.S_ISDIR(_mode(self._private)):
            self._remove(self._private)
        os.replace(draft, self._private)

    def _remove(self, path: str) -> None:
        try:
            os.unlink(path)
        except FileNotFoundError:
            pass
        except IsADirectoryError:  # it is emptied where no sandbox reaches
            os.rename(path, aside := f"{self._files}/removed-{os.urandom(6).hex()}")
            with suppress(PermissionError):
                os.rename(aside, outside := f"{self._store}/{os.path.basename(aside)}")
                tree.remove(outside)

    def _host(self) -> bytes:
        if not stat.S_ISREG(_mode(self._path)):
            raise FileNotFoundError(f"{self._path} is no longer a file")
        return tree.read(self._path, repos.MAX_FILE)

    def _stored(self, name: str) -> bytes:
        return repos.contents(f"{self._store}/{name}")

    def _copy(self) -> bytes | None:
        return _read(self._private, len(self._stored("base")) + _MAX_GROWTH)

    def _entries(self, content: bytes | None) -> list[Entry] | None:
        with suppress(InvalidConfig):
            return None if content is None else config.well_formed(config.parse(self._git, content))
        return None

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with open(f"{self._store}/lock", "a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            os.chmod(self._files, 0o700)
            yield


def _mode(path: str) -> int:
    found = tree.status(path)
    return found.st_mode if found else 0


def _read(path: str, limit: int) -> bytes | None:
    """None unless it is a regular file that can be read, and within the limit."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        if isinstance(error, PermissionError) or error.errno in repos.NO_FILE:
            return None
        raise
    try:
        found = os.fstat(descriptor)
        usable = stat.S_ISREG(found.st_mode) and found.st_size <= limit
        return os.read(descriptor, found.st_size) if usable else None
    finally:
        os.close(descriptor)
