"""Takes chosen changes out of a run's layers, so that the host's own files show there again."""

import os
import shutil
import stat
from collections.abc import Sequence

from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.fs.paths import enclosing, lineage
from stockade.state import held
from stockade.state.held import Layer
from stockade.workspace.review.changes import Change, View

_WRITE = stat.S_IWUSR | stat.S_IXUSR


def with_emptied_folders(chosen: list[Change], files: list[Change]) -> list[Change]:
    """Also the new folders that were made only for those."""
    paths = {change.path for change in chosen}
    above = {folder for path in paths for folder in lineage(os.path.dirname(path))}
    new = {c.path for c in files if c.path in above and stat.S_ISDIR(c.new) and not c.original}
    needed = {
        f for c in files if c.path not in paths and c.path not in new for f in lineage(c.path)
    }
    return [c for c in files if c.path in paths or (c.path in new and c.path not in needed)]


def drop(views: list[View], chosen: Sequence[Change]) -> None:
    """`chosen` has parents first."""
    plans = [(view, [c.name for c in chosen if c.layer is view.layer]) for view in views]
    for view, names in plans:
        _check(view, set(names))
    for view, names in (plan for plan in plans if plan[1]):
        layer = view.layer
        # First, so that after a kill no missing file reads as the run's deletion.
        for name in names:
            layer.before.pop(name, None)
        layer.save()
        _clear(view, names)
        cleared = View(layer)
        for name in names if layer.kind != held.QUARANTINE else ():
            if found := tree.status(f"{layer.target}/{name}"):
                if not cleared.shows_host(name):
                    _copy_in(layer, name, found)
                layer.before[name] = held.stamp(found)
        layer.save()


def _check(view: View, names: set[str]) -> None:
    for folder in {f[1:] for name in names for f in lineage(os.path.dirname(f"/{name}"))} - names:
        if folder and (mode := view.locate(folder)[1]) and not stat.S_ISDIR(mode):
            raise StockadeError(
                f"the run has replaced the folder {view.layer.target}/{folder}",
                hint="discard that too",
            )


def _clear(view: View, names: list[str]) -> None:
    layer = view.layer

    def is_folder_in_both(name: str) -> bool:
        found = (tree.status(f"{top}/{name}") for top in (layer.files, layer.target))
        return all(each and stat.S_ISDIR(each.st_mode) for each in found)

    tops = {f"/{name}" for name in names if not is_folder_in_both(name)}
    for name in sorted((n for n in view.upper if enclosing(f"/{n}", tops)), reverse=True):
        with tree.reach(f"{layer.files}/{name}", _WRITE) as kept:
            (os.rmdir if stat.S_ISDIR(view.upper[name].st_mode) else os.unlink)(kept)


def _copy_in(layer: Layer, name: str, found: os.stat_result) -> None:
    source, copy = f"{layer.target}/{name}", f"{layer.files}/{name}"
    parent = os.path.dirname(name)
    if parent and not _is_folder(f"{layer.files}/{parent}"):
        _copy_in(layer, parent, os.lstat(f"{layer.target}/{parent}"))
    with tree.reach(copy, _WRITE) as kept:
        if stat.S_ISDIR(found.st_mode):
            if not _is_folder(copy):
                _make_folder(kept)
            os.chmod(kept, found.st_mode & 0o1777)
            return
        if stat.S_ISLNK(found.st_mode):
            os.symlink(tree.content(source, found.st_mode), kept)
        elif stat.S_ISREG(found.st_mode):
            with open(tree.open_file(source), "rb") as old, open(kept, "xb") as new:
                shutil.copyfileobj(old, new)
                os.fchmod(new.fileno(), found.st_mode & 0o777)
        else:
            return
        os.utime(kept, ns=(found.st_atime_ns, found.st_mtime_ns), follow_symlinks=False)


def _is_folder(path: str) -> bool:
    return (found := tree.status(path)) is not None and stat.S_ISDIR(found.st_mode)


def _make_folder(name: str) -> None:
    """In place of an overlay's mark of a deletion, it must go on hiding the host's other files."""
    deleted = os.path.lexists(name)
    if deleted:
        os.unlink(name)
    os.mkdir(name, 0o700)
    if deleted:
        os.setxattr(name, held.OPAQUE, b"y")
