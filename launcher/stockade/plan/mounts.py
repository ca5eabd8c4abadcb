"""Turns rules into the ordered mounts that enforce them: one wherever the verdict changes."""

import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator

from stockade.errors import StockadeError
from stockade.fs.paths import enclosing, lineage
from stockade.plan.access import Access, Rules, Verdict
from stockade.plan.model import Mount, Type
from stockade.plan.rules import Resolver
from stockade.policy.model import Kind, Origin, Setting

MAX_MOUNTS = 90_000  # the kernel's fs.mount-max is 100,000 unless it was changed
# Loaders of .env files fail on an unreadable one, and all of them skip a comment.
_ENV_MASK = b"# Hidden by Stockade.\n"
_PIN = Origin("keeps a parent of another mount from being renamed")


def _look(verdict: Verdict) -> tuple[Access, bool]:
    system = verdict.grant is not None and verdict.grant.kind is Kind.SYSTEM
    return verdict.access, system and verdict.access.visible


def mask(path: str, origin: Origin, *, folder: bool) -> Mount:
    if folder:
        return Mount(Type.TMPFS, path, origin)
    content = _ENV_MASK if os.path.basename(path).startswith(".env") else None
    return Mount(Type.FILE, path, origin, folder=False, content=content)


def _for_rules(
    rules: Rules, workspace: str, home: str, store: str | None, reviewed: Iterable[str]
) -> Iterator[Mount]:
    for path, here in rules.at.items():
        mode = max(rule.mode for rule in here.values())
        if not mode or path == "/" or not (verdict := rules.verdict(path)).rule:
            continue
        origin, folder = verdict.rule.origin, stat.S_ISDIR(mode)
        access, public = _look(verdict)
        above = rules.verdict(os.path.dirname(path))
        changed = (access, public) != _look(above)
        if access is Access.PRIVATE and Kind.PRIVATE in here:
            origin = here[Kind.PRIVATE].origin
            if path == home and store:
                yield Mount(Type.BIND, path, origin, store, writable=True)
            else:
                kind = {"/proc": Type.PROC, "/dev": Type.DEV}.get(path, Type.TMPFS)
                yield Mount(kind, path, origin, writable=True)
        elif access is Access.HIDDEN and above.access.visible:
            yield mask(path, origin, folder=folder)
        elif access.visible and (changed or path in (workspace, *reviewed)):
            writable = access is Access.WRITE
            yield Mount(Type.BIND, path, origin, path, writable, folder, public=public)


def arrange(
    resolver: Resolver,
    extra: Iterable[Mount],
    store: str | None,
    reviewed: Collection[str],
    needless: Callable[[Collection[Mount]], set[str]],
) -> tuple[Mount, ...]:
    rules, places = resolver.rules, resolver.places
    mounts = {
        mount.target: _held(mount) if mount.direct and enclosing(mount.target, reviewed) else mount
        for mount in (*_for_rules(rules, places.workspace, places.home, store, reviewed), *extra)
    }
    mounts = {mount.target: mount for mount in resolver.tool_mounts} | mounts
    # A package manager may fail on settings that it cannot open.
    of_registries = {each.origin for each in resolver.policy.registries}
    for path, mount in mounts.items():
        masked = mount.type is Type.FILE and mount.content is None
        if masked and (path in resolver.blanks or mount.origin in of_registries):
            mounts[path] = mount._replace(content=resolver.blanks.get(path, b""))
    for target in needless(mounts.values()):
        mounts.pop(target, None)
    for link in resolver.links:
        if link.path not in mounts and not rules.verdict(os.path.dirname(link.path)).access.visible:
            origin = Origin("a link on the way to a mount")
            mounts[link.path] = Mount(Type.LINK, link.path, origin, link.text, folder=False)
    pins = _pins(mounts, [link.path for link in resolver.restricted_links])
    ordered: list[Mount] = []
    for target in sorted(mounts, key=lambda path: path.split("/")):
        mount = mounts[target]
        if target in pins:
            # The kernel will not rename a folder that is a mount point anywhere in the namespace.
            # Under the real mount these do no more than that, so files still move between folders.
            ordered.append(Mount(Type.BIND, target, _PIN, target, buried=True))
            deepest_first = sorted(pins[target], reverse=True)
            ordered += (Mount(Type.TMPFS, pin, _PIN, buried=True) for pin in deepest_first)
        ordered.append(mount)
    if len(ordered) > MAX_MOUNTS:
        raise StockadeError(
            f"the policy needs {len(ordered)} mounts, and {MAX_MOUNTS} is the most",
            hint="name whole folders in place of their files, or use a smaller workspace",
        )
    return tuple(ordered)


def sized(mounts: tuple[Mount, ...], limit: Setting[float]) -> tuple[Mount, ...]:
    """Limit each folder that lives in memory. /dev cannot be, so it is sealed around /dev/shm."""
    if any(mount.target == "/tmp" and mount.direct for mount in mounts):
        hint = "remove the limit, or the grant"
        raise StockadeError("the host's /tmp cannot be limited", where=limit.origin, hint=hint)
    return tuple(
        mount._replace(writable=False)
        if mount.type is Type.DEV
        else mount._replace(size=int(limit.value) * (mount.type is Type.TMPFS and mount.writable))
        for mount in (*mounts, Mount(Type.TMPFS, "/dev/shm", limit.origin, writable=True))
    )


def _held(mount: Mount) -> Mount:
    if not mount.folder:
        raise StockadeError(
            f"review mode cannot hold back writes to {mount.target}, whose folder is not writable",
            where=mount.origin,
            hint="grant the folder",
        )
    return mount._replace(type=Type.OVERLAY)


def _pins(mounts: dict[str, Mount], links: list[str]) -> dict[str, set[str]]:
    """For each writable folder of the host, the folders between it and the mounts inside it.

    Renaming one of them would carry a hidden file to where the next run's rules do not look.
    """
    pins: dict[str, set[str]] = {}
    for target in (*mounts, *links):
        parent = os.path.dirname(target)
        base = enclosing(parent, mounts)
        if base and base != parent and mounts[base].writable and mounts[base].source == base:
            between = (folder for folder in lineage(parent) if len(folder) > len(base))
            pins.setdefault(base, set()).update(between)
    return pins
