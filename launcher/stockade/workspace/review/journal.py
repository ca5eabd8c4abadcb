"""Writes a set of changes to the host's files so that all of them can be taken back.

New files are first written beside their places, and old ones are kept there until the end. The
steps are on disk before any is taken, and each shows by itself whether it was. So after a kill,
`recover` undoes them, or, once they were committed, tidies up.
"""

import errno
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from itertools import count, takewhile

from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.fs.paths import lineage
from stockade.state import applying, held
from stockade.state.applying import Step
from stockade.state.held import Layer, Stamp
from stockade.workspace import originals
from stockade.workspace.review.changes import Change

_WRITE = stat.S_IWUSR | stat.S_IXUSR
_PUT, _UNLINK, _MKDIR, _RMDIR, _CHMOD = "put", "unlink", "mkdir", "rmdir", "chmod"
_NO_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.EMLINK)


class Journal:
    """The steps of one apply."""

    def __init__(self, run_folder: str, layers: list[Layer]) -> None:
        self._open, self._committed = applying.journal_paths(run_folder)
        self._layers = {layer.folder: layer for layer in layers}
        self._steps: list[Step] = []

    def _save(self) -> None:
        with _naming(self._open):
            applying.save_steps(self._open, self._steps)

    def prepare(self, chosen: list[Change]) -> None:
        """Everything that takes room, and nothing that the user's files show."""
        self._steps = list(_plan(chosen))
        self._save()
        sources = {change.path: change for change in chosen}
        for number, step in enumerate(self._steps):
            if step.action == _PUT:
                with _naming(step.path):
                    self._steps[number] = step._replace(new=_write(sources[step.path], step.draft))
        self._save()

    def carry_out(self) -> None:
        for step in self._steps:
            with _naming(step.path):
                _take(step)
            if step.action in (_RMDIR, _CHMOD):
                tree.forget_folders()

    def commit(self) -> None:
        """From here on, a kill leaves the new files in place."""
        with _naming(self._committed):
            os.rename(self._open, self._committed)

    def undo(self) -> None:
        if tree.status(self._committed):
            os.rename(self._committed, self._open)
        for step in reversed(self._steps):
            with _naming(step.path):
                _take_back(step)
                _drop_spares(step)
        # Moving a file aside and back gives it a new ctime, which must not read as the user's edit.
        touched = set()
        for step in self._steps:
            layer, name = self._entry(step)
            if step.action in (_PUT, _UNLINK) and step.old and name in layer.before:
                now = _stamp(step.path)
                if now != layer.before[name] and now[:4] == layer.before[name][:4]:
                    layer.before[name] = now
                    touched.add(layer.folder)
        for folder in touched:
            self._layers[folder].save()
        _unlink(self._open)

    def tidy(self) -> None:
        """Each draft has taken its place by now."""
        for step in self._steps:
            if step.old and step.action in (_PUT, _UNLINK):
                with _naming(step.spare):
                    _unlink(step.backup)

    def rebase(self) -> None:
        """What has been applied is the new starting point for what is still held."""
        # A merged file has the user's lines too, so the run's own must never seem to follow it.
        self._steps = [step for step in self._steps if not step.merged]
        for step in self._steps:
            layer, name = self._entry(step)
            now = _stamp(step.path)
            if step.action == _PUT:
                layer.before[name] = now if now[:4] == step.new[:4] else step.new
            elif step.action in (_UNLINK, _RMDIR):
                layer.before.pop(name, None)
            elif now:
                layer.before[name] = now
        for layer in self._layers.values():
            done = {self._entry(step)[1] for step in self._steps if step.layer == layer.folder}
            layer.applying[:] = set(layer.applying) - done
            layer.save()
            originals.keep(layer, done)
        self.finish()

    def finish(self) -> None:
        _unlink(self._committed)

    def _entry(self, step: Step) -> tuple[Layer, str]:
        layer = self._layers[step.layer]
        return layer, step.path.removeprefix(f"{layer.target}/")

    def recover(self) -> None:
        for record in (self._open, self._committed):
            if tree.status(record):
                self._steps = applying.load_steps(record)
                if record == self._open:
                    self.undo()
                else:
                    self.tidy()
                    self.rebase()


def interrupted(run_folder: str) -> bool:
    return any(map(tree.status, applying.journal_paths(run_folder)))


def recover(run_folder: str) -> None:
    """Leaves all of a killed apply's files in place, or none."""
    if interrupted(run_folder):
        Journal(run_folder, held.layers(run_folder)).recover()


@contextmanager
def _naming(path: str) -> Iterator[None]:
    """The error itself names a descriptor or a draft."""
    try:
        yield
    except OSError as error:
        raise StockadeError(f"cannot write {path}: {error.strerror}") from None


def _stamp(path: str) -> Stamp:
    found = tree.status(path)
    return held.stamp(found) if found else []


def _is_folder(stamp: Stamp) -> bool:
    return bool(stamp) and stat.S_ISDIR(stamp[0])


def _plan(chosen: list[Change]) -> Iterator[Step]:
    going = {
        change.path
        for change in chosen
        if change.old and (not change.new or stat.S_ISDIR(change.old) != stat.S_ISDIR(change.new))
    }
    prefix = f".stockade-{os.urandom(4).hex()}"
    stays = cache(lambda folder: folder not in going and _is_folder(_stamp(folder)))
    numbers = count()

    def step(action: str, change: Change, path: str, old: Stamp) -> Step:
        beside = next(filter(stays, lineage(os.path.dirname(path))))
        spare = f"{beside}/{prefix}-{next(numbers)}"
        found = tree.status(path) if action == _RMDIR else None
        owner = [found.st_uid, found.st_gid] if found else [-1, -1]
        return Step(
            action, path, change.layer.folder, old, [change.new], spare, owner, bool(change.merged)
        )

    for change in reversed(chosen):
        if change.path in going:
            action = _RMDIR if stat.S_ISDIR(change.old) else _UNLINK
            yield step(action, change, change.path, change.seen)
    made: set[str] = set()
    for change in (each for each in chosen if each.new):
        deepest = change.path if stat.S_ISDIR(change.new) else os.path.dirname(change.path)
        missing = list(takewhile(lambda f: f not in made and not stays(f), lineage(deepest)))
        made.update(missing)
        yield from (step(_MKDIR, change, folder, []) for folder in reversed(missing))
        if not stat.S_ISDIR(change.new):
            yield step(_PUT, change, change.path, [] if change.path in going else change.seen)
    for change in reversed(chosen):
        if stat.S_ISDIR(change.new) and change.layer.kind != held.QUARANTINE:
            yield step(_CHMOD, change, change.path, [] if change.path in made else change.seen)


def _write(change: Change, draft: str) -> Stamp:
    with tree.reach(draft, _WRITE) as name:
        if stat.S_ISLNK(change.new):
            os.symlink(tree.content(change.kept, change.new), name)
        else:
            with (
                open(tree.open_file(change.kept), "rb", buffering=0) as old,
                open(name, "xb", opener=partial(os.open, mode=0o600)) as new,
            ):
                shutil.copyfileobj(old, new)
                os.fchmod(new.fileno(), stat.S_IMODE(change.new))
        if found := tree.status(change.kept):
            os.utime(name, ns=(found.st_atime_ns, found.st_mtime_ns), follow_symlinks=False)
        return held.stamp(os.lstat(name))


def _take(step: Step) -> None:
    if step.action == _CHMOD:
        _chmod(step.path, step.new[0])
        return
    if step.action in (_PUT, _UNLINK) and _stamp(step.path)[:4] != step.old[:4]:
        raise StockadeError(f"{step.path} changed while the run was being applied")
    with tree.reach(step.path, _WRITE) as name, tree.reach(step.spare, _WRITE) as spare:
        if step.action == _MKDIR:
            os.mkdir(name)
        elif step.action == _RMDIR:
            _remove_if_empty(name)
        elif step.action == _UNLINK:
            os.rename(name, f"{spare}.old")
        else:
            if step.old:
                _back_up(name, f"{spare}.old")
            os.rename(f"{spare}.new", name)


def _back_up(name: str, backup: str) -> None:
    """By a hard link where there can be one, so that the name is never missing."""
    try:
        os.link(name, backup, follow_symlinks=False)
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
        os.rename(name, backup)


def _remove_if_empty(name: str) -> None:
    try:
        os.rmdir(name)
    except OSError as error:
        if error.errno != errno.ENOTEMPTY:  # the host has put something of its own there
            raise


def _take_back(step: Step) -> None:
    """What the user has put there since a kill stays."""
    now = _stamp(step.path)
    if step.action == _CHMOD:
        if _is_folder(now) and now[0] & 0o777 == step.new[0] & 0o777:
            _chmod(step.path, step.old[0] if step.old else now[0] | stat.S_IRWXU)
    elif step.action == _MKDIR:
        if _is_folder(now):
            with tree.reach(step.path, _WRITE) as name:
                _remove_if_empty(name)
    elif step.action == _RMDIR:
        if not now:
            with tree.reach(step.path, _WRITE) as name:
                os.mkdir(name)
                if os.getuid() == 0:
                    os.chown(name, *step.owner, follow_symlinks=False)
            _chmod(step.path, step.old[0])
    elif not now or now[:4] == step.new[:4]:
        if tree.status(step.backup):
            with tree.reach(step.path, _WRITE) as name, tree.reach(step.backup, _WRITE) as backup:
                os.rename(backup, name)
        elif not step.old:
            _unlink(step.path)


def _drop_spares(step: Step) -> None:
    if step.action in (_PUT, _UNLINK):
        _unlink(step.draft)
        _unlink(step.backup)


def _unlink(path: str) -> None:
    if tree.status(path):
        with suppress(FileNotFoundError), tree.reach(path, _WRITE) as name:
            os.unlink(name)


def _chmod(path: str, mode: int) -> None:
    with tree.reach(path) as name, ExitStack() as stack:
        folder = tree.hold(name, tree.FOLDER, stack)
        now = os.fstat(folder).st_mode
        if (wanted := stat.S_IMODE(mode) | now & stat.S_ISGID) != stat.S_IMODE(now):
            os.chmod(tree.by_descriptor(folder), wanted)
