"""Gives each reviewed folder a layer for the sandbox to write to: an overlay, or else a copy."""

import fcntl
import os
import shutil
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from operator import methodcaller

from stockade.errors import StockadeError
from stockade.fs import modes, tree
from stockade.fs.paths import enclosing, lineage, within
from stockade.git import repos, tracking
from stockade.git.command import Git
from stockade.git.store import Store
from stockade.state import held
from stockade.state.baseline import Baseline
from stockade.state.folder import State
from stockade.state.held import Layer
from stockade.workspace import originals
from stockade.workspace.review import ignoring, journal, survey
from stockade.workspace.review.changes import View

_FICLONE = 0x40049409
_PROGRESS_SECONDS = 2


def prepare(
    run_folder: str,
    covered: dict[str, set[str]],
    baseline: Baseline,
    tracked: dict[repos.Repo, list[str]],
    overlay_fault: Callable[[Layer], str | None],
    git: Git,
    state: State,
    warn: Callable[[str], None],
) -> dict[str, View]:
    """A layer for each reviewed folder. A resumed run finds its layers there already.

    `covered` maps each of those folders to the mount points directly below it. `overlay_fault`
    says why the back end cannot mount a layer as an overlay.
    """
    if journal.interrupted(run_folder):
        raise StockadeError("an apply of that run was interrupted", hint="apply it again first")
    with modes.opened_by(None, lambda path: within(path, run_folder)):
        earlier = held.reviewed(run_folder)
        held.note_counts(run_folder, None)
        layers = {x.target: x for x in held.layers(run_folder) if x.kind != held.QUARANTINE}
        if earlier and layers.keys() != covered.keys():
            raise StockadeError(
                f"the run reviewed {', '.join(layers)}, not {', '.join(covered)}",
                hint="resume it with the options that it had",
            )
        inside = [repo for repo in baseline.repos if enclosing(repo.gitdir, covered)]
        refs = {repo.gitdir: repos.read_refs(repo, git) for repo in inside}
        for target, below in covered.items():
            if not earlier:
                layers[target] = _new_layer(run_folder, target, below, overlay_fault, warn)
                if layers[target].kind == held.OVERLAY:
                    _freeze_refs(layers[target], inside)
                originals.begin(layers[target], inside, below)
                ignoring.record(layers[target], baseline.repos, git)
            layers[target].excluded.extend(below.difference(layers[target].excluded))
            layers[target].save()
        held.Reviewed(baseline, refs | (earlier.refs if earlier else {})).save(run_folder)
        views = {target: View(layer) for target, layer in layers.items()}
        for repo, names in tracked.items():
            if holder := enclosing(repo.gitdir, covered):
                index = _own_copy(views[holder], repos.index_path(repo))
                tracking.pass_over(Store(repo, git, state, index=index), names, True)
        return views


def _freeze_refs(layer: Layer, repositories: list[repos.Repo]) -> None:
    """Refs are spread over files, and some of the sandbox's with some of the host's newer ones
    would read as branches deleted or rewound. So the layer gets all of them now, and the index."""
    paths = {p for repo in repositories for p in (*repos.ref_paths(repo), repos.index_path(repo))}
    tops = tuple(path.removeprefix(f"{layer.target}/") for path in paths)
    for name in filter(methodcaller("startswith", tops), layer.before):
        if stat.S_ISREG(layer.before[name][0]) and enclosing(f"{layer.target}/{name}", paths):
            with suppress(FileNotFoundError):
                _copy_up(layer, name)


def _copy_up(layer: Layer, name: str) -> None:
    """As the overlay itself would."""
    for folder in reversed(list(lineage(os.path.dirname(f"/{name}")))):
        if not os.path.isdir(layer.files + folder):
            os.mkdir(layer.files + folder)
            shutil.copymode(layer.target + folder, layer.files + folder)
    shutil.copy2(f"{layer.target}/{name}", f"{layer.files}/{name}", follow_symlinks=False)


def _own_copy(view: View, path: str) -> str:
    """The layer's copy of one of the host's files."""
    layer = view.layer
    name = path.removeprefix(f"{layer.target}/")
    if not stat.S_ISREG(view.locate(name)[1]):
        raise StockadeError(f"the run has replaced {path}", hint="apply or discard it")
    if name not in view.upper:
        _copy_up(layer, name)
    return f"{layer.files}/{name}"


def _new_layer(
    run_folder: str,
    target: str,
    below: set[str],
    overlay_fault: Callable[[Layer], str | None],
    warn: Callable[[str], None],
) -> Layer:
    layer = held.new_layer(run_folder, held.OVERLAY, target)
    why = overlay_fault(layer)
    _, unread, owners = survey.take(layer, below)
    if owners - {(os.getuid(), os.getgid())} and not why:
        why = "an overlay cannot change files of another user or group"
    if why:
        warn(f"copying {target} for review, because {why}")
        with tree.batch():
            unread += _copy(layer, below, warn)
        layer = layer._replace(kind=held.COPY)
    if unread:
        more = f" and {len(unread) - 5} more" if len(unread) > 5 else ""
        warn(f"the review leaves out what you may not read: {', '.join(unread[:5])}{more}")
    os.chmod(layer.files, os.stat(target).st_mode & 0o777)
    # By the filesystem's own clock, and strictly before anything that the sandbox does.
    return layer._replace(made=os.stat(layer.files).st_ctime_ns - 1)


def _copy(layer: Layer, below: set[str], warn: Callable[[str], None]) -> list[str]:
    """Returns the names that may not be read."""
    unread, found = [], sorted(layer.before.items())
    next_report = time.monotonic() + _PROGRESS_SECONDS
    for done, (name, (mode, *_)) in enumerate(found):
        source, copy = f"{layer.target}/{name}", f"{layer.files}/{name}"
        try:
            if stat.S_ISDIR(mode):
                os.mkdir(copy, 0o700)
            elif source in below:
                os.mknod(copy)  # a mount point: what is hidden is never copied
            elif stat.S_ISLNK(mode):
                os.symlink(os.readlink(source), copy)
            elif stat.S_ISREG(mode):
                _clone(source, copy)
            else:
                raise FileNotFoundError
        except (FileNotFoundError, PermissionError) as error:
            unread += [name] if isinstance(error, PermissionError) else []
            del layer.before[name]  # or its absence from the copy would be a deletion
        if time.monotonic() > next_report:
            warn(f"copied {done} of {len(found)} files")
            next_report += _PROGRESS_SECONDS
    for name, (mode, _, mtime, *_) in reversed([each for each in found if each[0] in layer.before]):
        copy = f"{layer.files}/{name}"
        os.utime(copy, ns=(mtime, mtime), follow_symlinks=False)
        if not stat.S_ISLNK(mode):
            os.chmod(copy, mode & 0o1777)
    return unread


def _clone(source: str, copy: str) -> None:
    with tree.reach(source) as name:
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    with open(descriptor, "rb") as old, open(copy, "xb") as new:
        try:
            fcntl.ioctl(new, _FICLONE, old.fileno())
        except OSError:
            shutil.copyfileobj(old, new)
