"""Review mode: gives each reviewed folder a layer to write to, an overlay or else a copy."""

import os
import stat
from collections.abc import Iterator, Sequence

from stockade.fs import modes, tree
from stockade.fs.paths import enclosing, within
from stockade.git.command import Git
from stockade.plan.model import Mount, Plan, Type
from stockade.run.context import Context
from stockade.sandbox.interface import Backend
from stockade.state import held
from stockade.workspace.review import layers
from stockade.workspace.review.changes import View


def layered(
    plan: Plan, mounts: Sequence[Mount], backend: Backend, run: Context
) -> tuple[Mount, ...]:
    """The mounts, with each overlay given its layer."""
    shown = {m.target: m for m in mounts if not m.buried}
    covered = {
        target: {t for t in shown if enclosing(os.path.dirname(t), shown) == target}
        for target, mount in shown.items()
        if mount.type is Type.OVERLAY
    }
    views = layers.prepare(
        run.folder,
        covered,
        plan.watch.baseline,
        plan.watch.tracked,
        lambda layer: backend.overlay_fault(layer.target, layer.folder),
        Git(plan.untrusted.program),
        run.state,
        run.warn,
    )
    with modes.opened_by(None, lambda path: within(path, run.folder)):
        return tuple(_mounts(mounts, shown, views))


def _mounts(
    mounts: Sequence[Mount], shown: dict[str, Mount], views: dict[str, View]
) -> Iterator[Mount]:
    dropped: set[str] = set()
    for mount in mounts:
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
