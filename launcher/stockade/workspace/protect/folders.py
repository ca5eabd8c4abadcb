"""The private copy of a protected folder.

The copy follows the host's folder. The host's follows the copy only where git has checked out what
was committed before the run. Every other change stays in the copy, and is held when the run ends.
"""

import fcntl
import os
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from stockade import hashing
from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.fs.paths import enclosing, lineage
from stockade.git import tracking
from stockade.git.command import Git
from stockade.git.hazards import is_lfs_hook
from stockade.git.store import Store
from stockade.policy.model import Kind, Origin, PathRule
from stockade.policy.patterns import covers
from stockade.state import held
from stockade.state.copies import Copy, FolderRecord, Versions, load_versions, save_versions
from stockade.state.folder import State
from stockade.typed import TYPE_CHECKING

if TYPE_CHECKING:
    from stockade.workspace.protect.sweep import Sweeper

_MAX_NAMES, _MAX_FILE, _MAX_BYTES = 10_000, 64 * 1024 * 1024, 256 * 1024 * 1024
_MAX_PATH = 3500
_FOLDER, _ABSENT = "folder", ""
_WRITE = stat.S_IWUSR | stat.S_IXUSR
# By folder and name. The watcher inherits it, and so reads only what has changed since the start.
_KNOWN: dict[str, Versions] = {}
_SETTLED_NANOSECONDS = 2 * 10**9  # until then, a further write could get the same stamp


class _Side:
    """The host's folder, or the copy."""

    def __init__(self, top: str, skipped: dict[str, bool]) -> None:
        self.top = top
        self._skipped = skipped
        self.modes: dict[str, int] = {}  # at the last look
        self.known = _KNOWN.setdefault(top, {})

    @tree.batch()
    def versions(self) -> dict[str, str]:
        found, pending, size, self.modes = {}, [""], 0, {}
        while pending:
            if len(prefix := pending.pop()) > _MAX_PATH:
                raise StockadeError("it is nested too deeply")
            with suppress(FileNotFoundError, NotADirectoryError):
                for name, status in tree.listing(f"{self.top}/{prefix}".rstrip("/"))[0].items():
                    if (name := prefix + name) not in self._skipped:
                        if (size := size + min(status.st_size, _MAX_FILE)) > _MAX_BYTES:
                            raise StockadeError(f"it holds more than {_MAX_BYTES >> 20} MiB")
                        found[name], self.modes[name] = self._version(name, status), status.st_mode
                        pending += [f"{name}/"] * stat.S_ISDIR(status.st_mode)
            if len(found) > _MAX_NAMES:
                raise StockadeError(f"it has more than {_MAX_NAMES} files")
        return {name: version for name, version in found.items() if version}

    def reopened(self) -> dict[str, str]:
        """The versions. It undoes a chmod that shuts the owner out."""
        for name, version in sorted((versions := self.versions()).items()):
            wanted = 0o700 if version == _FOLDER else 0o400
            if self.modes[name] & wanted == wanted:
                continue
            with (
                suppress(OSError),
                tree.reach(f"{self.top}/{name}") as reached,
                ExitStack() as stack,
            ):
                held_open = tree.hold(reached, os.O_PATH | os.O_NOFOLLOW, stack)
                if not stat.S_ISLNK(mode := os.fstat(held_open).st_mode):
                    os.chmod(tree.by_descriptor(held_open), stat.S_IMODE(mode) | wanted)
        return versions

    def _version(self, name: str, status: os.stat_result) -> str:
        if stat.S_ISDIR(status.st_mode):
            return _FOLDER
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            return _ABSENT
        if self.known.get(name, ([], ""))[0] != held.stamp(status):
            try:
                self.known[name] = held.stamp(status), _version(*self.read(name))
            except (FileNotFoundError, NotADirectoryError):
                return _ABSENT
        return self.known[name][1]

    def read(self, name: str) -> tuple[bytes, int]:
        """A file's content or a link's text, and its mode."""
        if not (found := tree.status(path := f"{self.top}/{name}")):
            raise FileNotFoundError(path)
        if stat.S_ISLNK(found.st_mode):
            return tree.content(path, found.st_mode), found.st_mode
        try:
            return tree.read(path, _MAX_FILE), found.st_mode
        except IsADirectoryError:  # just now, it was a file
            raise FileNotFoundError(path) from None
        except tree.TooLargeError:
            raise StockadeError(f"{name} is larger than {_MAX_FILE >> 20} MiB") from None

    def make_folder(self, name: str) -> None:
        for step in reversed(list(lineage(f"/{name}"))[:-1]):
            if not (found := tree.status(self.top + step)) or not stat.S_ISDIR(found.st_mode):
                self.remove(step[1:])
                with tree.reach(self.top + step, _WRITE) as reached:
                    os.mkdir(reached)

    def write(self, name: str, content: bytes, mode: int, drafts: str | None = None) -> None:
        self.make_folder(os.path.dirname(name))
        with tree.reach(f"{self.top}/{name}", _WRITE) as reached:
            draft = f"{drafts or os.path.dirname(reached)}/.stockade-{os.urandom(6).hex()}"
            if stat.S_ISLNK(mode):
                os.symlink(content, draft)
            else:
                with open(draft, "xb") as file:
                    file.write(content)
                    os.fchmod(file.fileno(), mode & 0o777)
            try:
                os.replace(draft, reached)
            except IsADirectoryError:
                os.unlink(draft)
                raise

    def remove(self, name: str) -> bool:
        """A folder goes only if it is empty."""
        with (
            suppress(FileNotFoundError, NotADirectoryError),
            tree.reach(f"{self.top}/{name}", _WRITE) as path,
        ):
            if not stat.S_ISDIR(os.lstat(path).st_mode):
                os.unlink(path)
            elif os.listdir(path):
                return False
            else:
                os.rmdir(path)
        return True


def _version(content: bytes, mode: int) -> str:
    return f"{mode & 0o170100:o} {hashing.digest(content).hex()}"


class FolderMirror:
    """The Mirror of a folder."""

    def __init__(self, copy: Copy, git: Git, state: State, run_folder: str) -> None:
        self._copy, self._git, self._state, self._run_folder = copy, git, state, run_folder
        self._host, self._inside = _Side(copy.path, copy.points), _Side(copy.files, copy.points)
        self._denials = [PathRule(Kind(k), b, tuple(p), Origin("")) for k, b, p in copy.hidden]
        self._refused: set[tuple[str, str, str]] = set()
        self._emptied = self._alone = False

    @contextmanager
    def _locked(self) -> Iterator[FolderRecord]:
        with open(f"{self._copy.store}/lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            record = FolderRecord.load(self._copy)
            before = repr(record)
            try:
                yield record
            finally:
                if repr(record) != before:
                    record.save(self._copy)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Removing a mount point detaches it in every sandbox, so only the last run does."""
        os.makedirs(self._copy.files, 0o700, exist_ok=True)
        with open(f"{self._copy.store}/in-use", "a") as in_use:
            with suppress(BlockingIOError):
                fcntl.flock(in_use, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._alone = True
            fcntl.flock(in_use, fcntl.LOCK_SH)
            try:
                yield
            finally:
                with self._locked() as record, suppress(BlockingIOError):
                    fcntl.flock(in_use, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    for path in sorted(record.made, reverse=True):
                        with suppress(OSError), tree.reach(path) as name:
                            os.rmdir(name)
                    record.made[:] = filter(os.path.lexists, sorted({*record.made}))

    @contextmanager
    def _remembering(self) -> Iterator[None]:
        """Beside a live sandbox nothing is stored: a write to a mapping can leave the stamp."""
        sides, stored = (self._host, self._inside), load_versions(self._copy)
        settled = time.time_ns() - _SETTLED_NANOSECONDS
        for side, versions in zip(sides, stored, strict=True):
            side.known |= versions
        yield
        now = [
            {n: v for n, v in side.known.items() if n in side.modes and v[0][-1] < settled}
            for side in sides
        ]
        if self._alone and now != stored:
            save_versions(self._copy, now)

    def prepare(self) -> None:
        copy = self._copy
        with self._locked() as record, self._remembering():
            for path in copy.needed:
                with suppress(FileExistsError), tree.reach(path) as name:
                    os.mkdir(name)
                    record.made.append(path)
            os.chmod(copy.files, os.stat(copy.path).st_mode & 0o777 | 0o700)
            try:
                inside = self._inside.reopened()
            except StockadeError:  # the run that did this has said so
                os.rename(copy.files, f"{copy.store}/abandoned-{os.urandom(3).hex()}")
                os.mkdir(copy.files)
                record.agreed.clear()
                inside = {}
            for name, (_, run) in list(record.held.items()):
                if not held.exists(run):  # applied or discarded, so the host's version counts again
                    del record.held[name]
                    record.agreed[name] = "replaced"
            self._reconcile(record, None, inside)
            for name, folder in copy.points.items():
                if not enclosing(os.path.dirname(f"/{name}"), {f"/{each}" for each in copy.points}):
                    self._make_point(name, folder=folder)

    def _make_point(self, name: str, *, folder: bool) -> None:
        """bubblewrap before 0.12 would follow a link that an earlier sandbox left in its place."""
        found = tree.status(f"{self._copy.files}/{name}")
        if folder:
            self._inside.make_folder(name)
        elif not found or not stat.S_ISREG(found.st_mode):
            self._inside.remove(name)
            self._inside.write(name, b"", 0o600, self._copy.store)

    def sync(self, sweeper: "Sweeper") -> None:
        with self._locked() as record:
            self._reconcile(record, sweeper)

    def finish(self, sweeper: "Sweeper") -> None:
        with self._locked() as record:
            for name, version in self._reconcile(record, sweeper).items():
                self._hold(record, name, version, sweeper)
            if self._emptied:
                record.made.insert(0, self._copy.path)

    def _reconcile(
        self, record: FolderRecord, sweeper: "Sweeper | None", inside: dict[str, str] | None = None
    ) -> dict[str, str]:
        """Returns the copy's versions that the host does not get."""
        host, left = self._host.versions(), {}
        inside = self._inside.versions() if inside is None else inside
        for name in sorted(
            {*host, *inside, *record.agreed}, reverse=True
        ):  # a folder after its files
            theirs, ours = host.get(name, _ABSENT), inside.get(name, _ABSENT)
            agreed = record.agreed.get(name, _ABSENT)
            with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):  # next time
                if theirs == ours:
                    record.held.pop(name, None)
                    if ours in record.distrusted:
                        record.distrusted.remove(ours)
                elif ours in record.distrusted and theirs == agreed:
                    left[name] = ours
                elif theirs != agreed:
                    if ours != agreed and sweeper:
                        self._hold(record, name, ours, sweeper)
                    if theirs and self._hidden(name):
                        continue
                    theirs = self._take_from_host(name, theirs)
                elif sweeper and self._pass_to_host(name, theirs, ours, sweeper):
                    theirs = ours
                else:
                    left[name] = ours
                record.agreed[name] = theirs
                if not theirs:
                    del record.agreed[name]
        return left

    def _hidden(self, name: str) -> bool:
        """The host may make such a file during the run, when no mount covers it."""
        path = f"{self._copy.path}/{name}"
        return any(
            covers(rule, path)
            for rule in self._denials
            if not (rule.kind is Kind.SECRET and name.endswith(tuple(self._copy.spared)))
        )

    def _take_from_host(self, name: str, version: str) -> str:
        if version == _FOLDER:
            self._inside.make_folder(name)
        elif version:
            if _is_folder(f"{self._copy.files}/{name}"):
                self._inside.remove(name)
            self._inside.write(name, *(read := self._host.read(name)), self._copy.store)
            return _version(*read)
        else:
            self._inside.remove(name)
        return version

    def _pass_to_host(self, name: str, theirs: str, ours: str, sweeper: "Sweeper") -> bool:
        path = f"{self._copy.path}/{name}"
        if ours == _FOLDER or (name, theirs, ours) in self._refused:
            return False
        if theirs == _FOLDER:
            return not ours and self._host.remove(name)
        if ours and _marks_repository(name):
            return False
        content, mode = self._inside.read(name) if ours else (b"", 0)
        if ours and _version(content, mode) != ours:
            return False
        if sweeper.guards.rule_for(path, link=stat.S_ISLNK(mode)):
            if not self._checked_out(name, bool(theirs), content if ours else None, mode, sweeper):
                self._refused.add((name, theirs, ours))
                return False
            if not ours and self._in_index(path, sweeper):
                return False
        if ours:
            self._host.write(name, content, mode)
        else:
            self._emptied |= self._host.remove(name)
        return True

    def _in_index(self, path: str, sweeper: "Sweeper") -> bool:
        """Git drops a file from the index when a checkout deletes it. A plain rm does not."""
        tops = {repo.top: repo for repo in sweeper.baseline.repos if repo.top}
        repo = tops.get(enclosing(path, tops) or "")
        return not repo or bool(tracking.tracked(Store(repo, self._git, self._state), {path}))

    def _checked_out(
        self, name: str, exists: bool, new: bytes | None, mode: int, sweeper: "Sweeper"
    ) -> bool:
        """Were both the old and the new bytes committed? The user's own edit is never replaced."""
        path = f"{self._copy.path}/{name}"
        old, old_mode = self._host.read(name) if exists else (None, 0)
        if stat.S_ISLNK(mode) or stat.S_ISLNK(old_mode) or old == new:
            return False
        if enclosing(path, sweeper.baseline.git_directories()):
            return False
        return all(each is None or sweeper.was_committed(path, each) for each in (old, new))

    def _hold(self, record: FolderRecord, name: str, version: str, sweeper: "Sweeper") -> None:
        path = f"{self._copy.path}/{name}"
        if (
            version == _FOLDER
            or name in self._copy.local
            or record.held.get(name, [None])[0] == version
        ):
            return
        if version or not _is_folder(path):
            content, mode = self._inside.read(name) if version else (None, 0)
            if content and is_lfs_hook(path, content):  # git-lfs writes these wherever it runs
                return
            why = sweeper.guards.rule_for(path, link=True) or (
                "part of a repository" if _marks_repository(name) else "the host changed it too"
            )
            sweeper.hold(path, why, content, mode)
            record.held[name] = [version, self._run_folder]
            if version and version not in record.distrusted:
                record.distrusted.append(version)


def _marks_repository(name: str) -> bool:
    """The sweep that disarms new repositories does not look below a copy's mount."""
    return not {".git", "HEAD"}.isdisjoint(name.split("/"))


def _is_folder(path: str) -> bool:
    found = tree.status(path)
    return found is not None and stat.S_ISDIR(found.st_mode)
