"""Review mode: gives each reviewed folder a layer to write to, an overlay or else a copy."""

import fcntl
import os
import shutil
import stat
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from stockade.errors import StockadeError
from stockade.fs import modes, tree
from stockade.fs.paths import enclosing, lineage, within
from stockade.git import repos, tracking
from stockade.git.command import Git
from stockade.git.store import Store
from stockade.linux import mountinfo
from stockade.plan.model import Mount, Plan, Type
from stockade.sandbox.bubblewrap.binary import Bubblewrap
from stockade.state.folder import State
from stockade.workspace import held
from stockade.workspace.held import Layer
from stockade.workspace.review import journal, originals, review
from stockade.workspace.review.changes import View

_FICLONE = 0x40049409
_PROGRESS_SECONDS = 2


def prepare(
    plan: Plan, bwrap: Bubblewrap, state: State, folder: str, warn: Callable[[str], None]
) -> Plan:
    """The plan with each overlay given its layer. A resumed run finds its layers there already."""
    if journal.interrupted(folder):
        raise StockadeError("an apply of that run was interrupted", hint="apply it again first")
    with modes.opened_by(None, lambda path: within(path, folder)):
        return _prepare(plan, bwrap, state, folder, warn)


def _prepare(
    plan: Plan, bwrap: Bubblewrap, state: State, folder: str, warn: Callable[[str], None]
) -> Plan:
    git = Git(plan.untrusted.program)
    shown = {m.target: m for m in plan.mounts if not m.buried}
    targets = [target for target, mount in shown.items() if mount.type is Type.OVERLAY]
    earlier = review.load(folder)
    layers = {x.target: x for x in held.layers(folder) if x.kind != held.QUARANTINE}
    if earlier and layers.keys() != set(targets):
        raise StockadeError(
            f"the run reviewed {', '.join(layers)}, not {', '.join(targets)}",
            hint="resume it with the options that it had",
        )
    inside = [r for r in plan.watch.baseline.repos if enclosing(r.gitdir, targets)]
    refs = {repo.gitdir: repos.read_refs(repo, git) for repo in inside}
    for target in targets:
        below = {t: m for t, m in shown.items() if enclosing(os.path.dirname(t), shown) == target}
        if not earlier:
            layers[target] = _new_layer(target, below, bwrap, folder, warn)
            _freeze_refs(layers[target], inside)
            originals.begin(layers[target], inside, below)
        layers[target].excluded.extend(below.keys() - layers[target].excluded)
        layers[target].save()
    review.save(folder, plan.watch.baseline, refs | (earlier["refs"] if earlier else {}))
    views = {target: View(layer) for target, layer in layers.items()}
    for repo, names in plan.watch.tracked.items():
        if holder := enclosing(repo.gitdir, targets):
            tracking.pass_over(
                Store(repo, git, state, index=_own_index(views[holder], repo)), names, True
            )
    return plan._replace(mounts=tuple(_mounts(plan, shown, views)))


def _mounts(plan: Plan, shown: dict[str, Mount], views: dict[str, View]) -> Iterator[Mount]:
    dropped: set[str] = set()
    for mount in plan.mounts:
        base = enclosing(os.path.dirname(mount.target), shown) or ""
        if enclosing(mount.target, dropped):
            continue
        if base in views and mount.type is not Type.LINK:
            # A resumed layer may have something else there. It then covers the host's by itself,
            # and a link in its place must not be followed.
            view = views[base]
            mode = view.locate(mount.target.removeprefix(f"{base}/"))[1]
            host = tree.status(mount.target)
            if view.shows_host(mount.target.removeprefix(f"{base}/")) and host:
                mode = host.st_mode
            if not mode or stat.S_ISLNK(mode) or stat.S_ISDIR(mode) != mount.folder:
                if not mount.buried:
                    dropped.add(mount.target)
                continue
            if mount.buried and mount.type is Type.TMPFS and view.layer.kind == held.OVERLAY:
                continue  # an overlay renames no folder of the host's
        if mount.target in views and mount.type in (Type.OVERLAY, Type.BIND):
            layer = views[mount.target].layer
            if layer.kind == held.COPY:
                yield mount._replace(type=Type.BIND, source=layer.files)
            elif not mount.buried:
                yield mount._replace(layer=layer.folder)
        else:
            yield mount


def _freeze_refs(layer: Layer, repositories: list[repos.Repo]) -> None:
    """Refs are spread over files, and some of the sandbox's with some of the host's newer ones
    would read as branches deleted or rewound. So the layer gets all of them now."""
    parts = ("HEAD", "packed-refs", "refs", "reftable", "logs/refs/stash")
    tops = {f"{folder}/{part}" for repo in repositories for folder in repo[:2] for part in parts}
    for name, before in layer.before.items() if layer.kind == held.OVERLAY else ():
        if stat.S_ISREG(before[0]) and enclosing(f"{layer.target}/{name}", tops):
            with suppress(FileNotFoundError):
                _copy_up(layer, name)


def _copy_up(layer: Layer, name: str) -> None:
    """As the overlay itself would."""
    for folder in reversed(list(lineage(os.path.dirname(f"/{name}")))):
        if not os.path.isdir(layer.files + folder):
            os.mkdir(layer.files + folder)
            shutil.copymode(layer.target + folder, layer.files + folder)
    shutil.copy2(f"{layer.target}/{name}", f"{layer.files}/{name}", follow_symlinks=False)


def _own_index(view: View, repo: repos.Repo) -> str:
    """The layer's copy of a repository's index."""
    layer = view.layer
    name = f"{repo.gitdir}/index".removeprefix(f"{layer.target}/")
    if not stat.S_ISREG(view.locate(name)[1]):
        raise StockadeError(f"the run has replaced {repo.gitdir}/index", hint="apply or discard it")
    if name not in view.upper:
        _copy_up(layer, name)
    return f"{layer.files}/{name}"


def _survey(
    target: str, below: dict[str, Mount], unread: list[str]
) -> Iterator[tuple[str, os.stat_result]]:
    """Every name in the host's folder, parents first, short of what other mounts cover."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        try:
            for entry in list(os.scandir(f"{target}/{prefix}")):
                with suppress(FileNotFoundError):
                    yield prefix + entry.name, entry.stat(follow_symlinks=False)
                    if (
                        entry.is_dir(follow_symlinks=False)
                        and f"{target}/{prefix}{entry.name}" not in below
                    ):
                        pending.append(f"{prefix}{entry.name}/")
        except FileNotFoundError:
            continue
        except PermissionError:
            unread.append(prefix)


def _new_layer(
    target: str, below: dict[str, Mount], bwrap: Bubblewrap, run: str, warn: Callable[[str], None]
) -> Layer:
    layer = held.new_layer(run, held.OVERLAY, target)
    unread: list[str] = []
    found = dict(_survey(target, below, unread))
    layer.before.update((name, held.stamp(status)) for name, status in found.items())
    if why := _no_overlay(layer, found, bwrap):
        warn(f"copying {target} for review, because {why}")
        unread += _copy(layer, found, below, warn)
        layer = layer._replace(kind=held.COPY)
    if unread:
        more = f" and {len(unread) - 5} more" if len(unread) > 5 else ""
        warn(f"the review leaves out what you may not read: {', '.join(unread[:5])}{more}")
    os.chmod(layer.files, os.stat(target).st_mode & 0o777)
    # By the filesystem's own clock, and strictly before anything that the sandbox does.
    return layer._replace(made=os.stat(layer.files).st_ctime_ns - 1)


def _no_overlay(layer: Layer, found: dict[str, os.stat_result], bwrap: Bubblewrap) -> str | None:
    target = layer.target
    if "--overlay" not in bwrap.options:
        return "this bubblewrap has no overlays"
    if any(within(e.target, target) and e.target != target for e in mountinfo.read("self")):
        return "there is a mount inside it"
    if any((s.st_uid, s.st_gid) != (os.getuid(), os.getgid()) for s in found.values()):
        return "an overlay cannot change files of another user or group"
    os.mkdir(f"{layer.folder}/work")
    trial = ["--unshare-user", "--ro-bind", "/", "/", "--overlay-src", target, "--overlay"]
    trial += (layer.files, f"{layer.folder}/work", target, "/bin/sh", "-c", "")
    with suppress(OSError):
        os.setxattr(layer.folder, "user.stockade", b"")  # an overlay marks replaced folders so
        if not subprocess.run(
            [bwrap.path, *trial], env={}, input=b"", capture_output=True
        ).returncode:
            return None
    return "these filesystems do not allow an overlay"


def _copy(
    layer: Layer,
    found: dict[str, os.stat_result],
    below: dict[str, Mount],
    warn: Callable[[str], None],
) -> list[str]:
    """Returns the names that may not be read."""
    unread = []
    next_report = time.monotonic() + _PROGRESS_SECONDS
    for done, (name, status) in enumerate(found.items()):
        source, copy = f"{layer.target}/{name}", f"{layer.files}/{name}"
        try:
            if stat.S_ISDIR(status.st_mode):
                os.mkdir(copy, 0o700)
            elif source in below:
                os.mknod(copy)  # a mount point: what is hidden is never copied
            elif stat.S_ISLNK(status.st_mode):
                os.symlink(os.readlink(source), copy)
            elif stat.S_ISREG(status.st_mode):
                _clone(source, copy)
            else:
                raise FileNotFoundError
        except (FileNotFoundError, PermissionError) as error:
            unread += [name] if isinstance(error, PermissionError) else []
            del layer.before[name]  # or its absence from the copy would be a deletion
        if time.monotonic() > next_report:
            warn(f"copied {done} of {len(found)} files")
            next_report += _PROGRESS_SECONDS
    for name in reversed(layer.before):
        status, copy = found[name], f"{layer.files}/{name}"
        os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)
        if not stat.S_ISLNK(status.st_mode):
            os.chmod(copy, status.st_mode & 0o1777)
    return unread


def _clone(source: str, copy: str) -> None:
    with tree.reach(source) as name:
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    with open(descriptor, "rb") as old, open(copy, "xb") as new:
        try:
            fcntl.ioctl(new, _FICLONE, old.fileno())
        except OSError:
            shutil.copyfileobj(old, new)
