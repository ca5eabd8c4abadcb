"""Names the toolchain profile that a project, or a refused host, calls for."""

import os
from collections.abc import Iterable, Iterator, Sequence

from stockade.host import registry_rules
from stockade.host.registries import Manager
from stockade.host.untrusted import Untrusted
from stockade.policy.model import Origin, Places
from stockade.policy.sources import REGISTRIES, names_in
from stockade.state.folder import State


def in_use(places: Places, state: State, argv: Sequence[str] = ()) -> Iterator[tuple[Manager, str]]:
    """Each package manager that the project's files or the command point to, and what does."""
    words = [os.path.basename(word) for text in argv for word in text.split()]
    for name in sorted(names_in(REGISTRIES)):
        manager = Manager(name, places.home, state)
        files = (m for m in manager.words("markers") if os.path.exists(f"{places.workspace}/{m}"))
        if sign := next(files, None) or next(
            (w for w in words if w in manager.words("programs")), None
        ):
            yield manager, sign


def for_refused(
    hosts: Iterable[str], places: Places, state: State, argv: Sequence[str]
) -> Iterator[str]:
    refused, untrusted = set(hosts), Untrusted({*state.writable.load(), places.workspace})
    for manager, _ in in_use(places, state, argv):
        known = {
            registry_rules.host_of(e.url, Origin(manager.name)).host
            for e in manager.answer(untrusted).entries
            if e.url
        }
        for host in sorted(known & refused):
            [profile] = manager.words("profile")
            yield f"{host} is {manager.name}'s registry; to allow it: -p {profile}"
