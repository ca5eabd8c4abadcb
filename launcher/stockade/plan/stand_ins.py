"""Shows one file's content in place of a hidden file.

The content is only ever what the sandbox could read anyway, so a stand-in grants nothing.
"""

import os
import shlex
import stat
from collections.abc import Sequence

from stockade.fs.files import read_regular
from stockade.fs.links import resolve
from stockade.fs.paths import enclosing, within
from stockade.plan.access import GRANTS, Access, Rules
from stockade.plan.model import Mount, Plan, Type
from stockade.plan.rules import Resolver
from stockade.policy.model import Origin

MAX_BYTES = 256 * 1024


def mounts(resolver: Resolver, others: Sequence[Mount]) -> list[Mount]:
    """`others` are those that show something else than the host's file."""
    replaced, made = {mount.target for mount in others}, []
    for path, (source, origin) in resolver.policy.stand_ins.items():
        found, workspace = resolve(path), resolver.places.workspace
        if within(path, workspace) and resolver.policy.workspace.value == "none":
            continue
        if not found.mode:
            if not origin.line:  # a profile may be for many projects
                resolver.warnings.append(f"{origin}: {path} does not exist, so it has no stand-in")
        elif not resolve(source).mode:
            resolver.warnings.append(f"{origin}: {source} does not exist, so {path} is only hidden")
        elif not stat.S_ISREG(found.mode):
            raise origin.error(f"{path} is not a file", "name each file that needs a stand-in")
        elif enclosing(found.path, replaced) or not _has_room(found.path, resolver):
            hint = "a stand-in is for a file in the workspace, or in another granted folder"
            raise origin.error(f"nothing can be shown at {found.path}", hint)
        else:
            content = _content(source, origin, resolver, replaced)
            made.append(Mount(Type.FILE, found.path, origin, folder=False, content=content))
    return made


def _granted(path: str, rules: Rules) -> bool:
    access, _, grant = rules.verdict(path)
    return access.visible and grant is not None and grant.kind in GRANTS


def _has_room(path: str, resolver: Resolver) -> bool:
    """A .env is often a link, to a folder of which the sandbox has nothing."""
    folder = os.path.dirname(path)
    if resolver.rules.verdict(folder).access in (Access.ABSENT, Access.PRIVATE):
        return not enclosing(path, ("/proc", "/dev", "/run/stockade", resolver.state.path))
    return _granted(folder, resolver.rules)


def _content(source: str, origin: Origin, resolver: Resolver, replaced: set[str]) -> bytes:
    path = resolve(source).path
    try:
        descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        try:
            # A live sandbox may swap a link in, so what is judged is what was opened.
            path = os.readlink(opened := f"/proc/self/fd/{descriptor}")
            linked = os.fstat(descriptor).st_nlink  # or the name just read is no longer its own
            if not linked or enclosing(path, replaced) or not _granted(path, resolver.rules):
                raise origin.error(
                    f"the sandbox may not read {path}, so that cannot be a stand-in",
                    resolver.policy.managed.forbids("filesystem.read")
                    or f"if it holds no secret, grant it too: --read {shlex.quote(path)}",
                )
            return read_regular(opened, MAX_BYTES)
        finally:
            os.close(descriptor)
    except OSError as error:
        hint = "write a file with made-up values, such as .env.example"
        raise origin.error(f"cannot read the stand-in {source}: {error.strerror}", hint) from None


def suggestion(name: str, plan: Plan) -> str:
    """A value for --stand-in, with the project's own template if it has one."""
    # No link is followed: the sandbox reads this, and would learn what exists outside.
    templates = (name + ending for ending in plan.policy.conventions.template_endings)
    found = next((t for t in templates if os.path.lexists(os.path.join(plan.start, t))), "FILE")
    return shlex.quote(f"{name}={found}")
