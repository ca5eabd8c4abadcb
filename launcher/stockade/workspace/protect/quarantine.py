"""Moves files out of the host's tree into a run's held changes. Nothing is deleted."""

import errno
import os
import stat
from contextlib import suppress

from stockade.fs import tree
from stockade.fs.paths import enclosing, lineage
from stockade.state import held

_MAX_PATH = 4000
_MAX_OPEN = 256
_ASIDE = ".quarantined"


class Quarantine:
    """One run's quarantined files, in a layer for each writable folder."""

    def __init__(self, run_folder: str, roots: list[str]) -> None:
        self._run_folder = run_folder
        self._roots = roots
        self._layers = {x.target: x for x in held.layers(run_folder) if x.kind == held.QUARANTINE}
        self._unsettled: dict[str, int] = {}

    def _layer(self, path: str) -> held.Layer:
        root = enclosing(os.path.dirname(path), self._roots) or os.path.dirname(path)
        if root not in self._layers:
            self._layers[root] = held.new_layer(self._run_folder, held.QUARANTINE, root)
            self._layers[root].save()
        return self._layers[root]

    def _aside(self, path: str) -> str:
        folder = os.path.join(held.root(self._run_folder), "earlier")
        os.makedirs(folder, exist_ok=True)
        return f"{folder}/{os.path.basename(path)[:60]}.{os.urandom(4).hex()}"

    def _clear_the_way(self, layer: held.Layer, kept: str) -> None:
        """What was taken under the same name before is set aside."""
        for step in reversed([s for s in lineage(kept) if len(s) > len(layer.files)]):
            found = tree.status(step)
            if found and (step == kept or not stat.S_ISDIR(found.st_mode)):
                aside = self._aside(step)
                os.rename(step, aside)
                if step in self._unsettled:
                    self._unsettled[aside] = self._unsettled.pop(step)
            if step != kept:
                os.makedirs(step, exist_ok=True)

    def take(self, path: str) -> bool:
        """False if it has already gone, as when a parallel run was quicker."""
        layer = self._layer(path)
        kept = layer.files + path.removeprefix(layer.target)
        try:
            with tree.reach(path, stat.S_IWUSR | stat.S_IXUSR) as name:
                found = os.lstat(name)
                if stat.S_ISDIR(found.st_mode):
                    return False
                if len(os.fsencode(kept)) > _MAX_PATH:
                    kept = self._aside(path)
                else:
                    self._clear_the_way(layer, kept)
                self._move(path, name, kept, found)
        except (FileNotFoundError, NotADirectoryError):
            if not tree.exists(layer.files):
                raise  # what has gone is the place to put it
            return False
        return True

    def _move(self, path: str, name: str, kept: str, found: os.stat_result) -> None:
        if stat.S_ISREG(found.st_mode):
            with tree.readable(path) as source:
                self._unsettled[kept] = os.open(source, os.O_RDONLY)
        try:
            os.rename(name, kept)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            if stat.S_ISLNK(found.st_mode):
                os.symlink(os.readlink(name), kept)
            elif stat.S_ISREG(found.st_mode):
                _copy(self._unsettled[kept], kept)
            os.unlink(name)
        if len(self._unsettled) > _MAX_OPEN:
            self.settle(keep=_MAX_OPEN // 2)

    def hold(self, path: str, content: bytes | None, mode: int) -> None:
        """Keep a change that never reached the host's file. Without content, it is a deletion."""
        layer = self._layer(path)
        kept = layer.files + path.removeprefix(layer.target)
        self._clear_the_way(layer, kept)
        if content is None:
            os.mkfifo(kept)  # like an overlay's whiteout, it stands for nothing
        elif stat.S_ISLNK(mode):
            os.symlink(content, kept)
        else:
            with open(kept, "xb") as file:
                file.write(content)
                os.fchmod(file.fileno(), mode & 0o777)
        self.note_replacement(path)

    def note_replacement(self, path: str) -> None:
        """Stockade itself has put something there, which is no conflict for a later apply."""
        from stockade.workspace import originals  # too slow to import for every run

        layer = self._layer(path)
        if found := tree.status(path):
            name = path.removeprefix(f"{layer.target}/")
            layer.before[name] = held.stamp(found)
            layer.save()
            originals.keep(layer, [name])

    def settle(self, keep: int = 0) -> None:
        """Copy again what the sandbox may have written to since, by a descriptor or a hard link."""
        for kept in list(self._unsettled)[: len(self._unsettled) - keep]:
            source = self._unsettled.pop(kept)
            with suppress(FileNotFoundError):
                if os.fstat(source).st_nlink != 1 or not os.path.samestat(
                    os.fstat(source), os.lstat(kept)
                ):
                    _copy(source, kept)
            os.close(source)


def rename_aside(path: str) -> str:
    """For when the state folder cannot take a file: under this name, nothing loads or runs it."""
    if path.endswith(_ASIDE):
        return path
    aside = f"{os.path.basename(path)[:60]}.{os.urandom(4).hex()}{_ASIDE}"
    with tree.reach(path, stat.S_IWUSR | stat.S_IXUSR) as name:
        os.rename(name, os.path.join(os.path.dirname(name), aside))
    return aside


def _copy(source: int, target: str) -> None:
    import shutil

    draft = os.path.join(os.path.dirname(target), f".draft-{os.urandom(6).hex()}")
    with open(source, "rb", closefd=False) as old, open(draft, "xb") as new:
        old.seek(0)
        shutil.copyfileobj(old, new)
        os.fchmod(new.fileno(), os.fstat(source).st_mode & 0o777)
    os.replace(draft, target)
