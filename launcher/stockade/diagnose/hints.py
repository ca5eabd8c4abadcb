"""Names the toolchain profile that a project, or a refused host, calls for."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from stockade.host import registry_rules
from stockade.host.registries import Manager
from stockade.host.untrusted import Untrusted
from stockade.policy.model import Origin, Places
from stockade.policy.sources import REGISTRIES, names_in
from stockade.state.folder import State

_DEPTH = 3  # reaches services/billing/api/pyproject.toml
_MOST_FOLDERS = 2000
_NOT_THE_PROJECTS = ("node_modules", "site-packages", "vendor", "third_party", "target", "build")


def _files(workspace: str) -> dict[str, str]:
    """By name, the file nearest to the project's top."""
    found: dict[str, str] = {}
    pending = [""]
    for folder in islice(pending, _MOST_FOLDERS):
        with suppress(OSError):  # what cannot be listed gives no hint
            entries = sorted(os.scandir(f"{workspace}/{folder}"), key=lambda entry: entry.name)
            if folder and any(entry.name == "pyvenv.cfg" for entry in entries):
                continue
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    found.setdefault(entry.name, folder + entry.name)
                elif entry.name[0] != "." and entry.name not in _NOT_THE_PROJECTS:
                    pending += [f"{folder}{entry.name}/"] * (folder.count("/") < _DEPTH)
    return found


def in_use(places: Places, state: State, argv: Sequence[str] = ()) -> Iterator[tuple[Manager, str]]:
    """Each package manager that the project's files or the command point to, and what does."""
    words = [os.path.basename(word) for text in argv for word in text.split()]
    files = _files(places.workspace)
    for name in sorted(names_in(REGISTRIES)):
        manager = Manager(name, places.home, state)
        signs = [files[marker] for marker in manager.words("markers") if marker in files]
        if signs := signs or [word for word in words if word in manager.words("programs")]:
            yield manager, min(signs, key=lambda sign: sign.count("/"))


def for_refused(
    hosts: Iterable[str], places: Places, state: State, argv: Sequence[str]
) -> Iterator[str]:
    refused, untrusted = set(hosts), Untrusted({*state.writable.load(), places.workspace})
    for manager, _ in in_use(places, state, argv) if refused else ():
        known = {
            registry_rules.host_of(e.url, Origin(manager.name)).host
            for e in manager.answer(untrusted).entries
            if e.url
        }
        for host in sorted(known & refused):
            refused.remove(host)
            [profile] = manager.words("profile")
            yield f"{host} is {manager.name}'s registry; to allow it: -p {profile}"
