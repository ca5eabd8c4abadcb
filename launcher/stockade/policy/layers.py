"""Merges the layers: base, the command's profile, the user's, the project's, each -p, flags."""

import os
import re
from collections.abc import Callable, Sequence

from stockade import hashing
from stockade.errors import StockadeError
from stockade.fs.links import present, refuse_broken_link
from stockade.policy import syscalls
from stockade.policy.document import Cache, Node
from stockade.policy.model import Managed, Origin, Places, Policy, Syscalls
from stockade.policy.schema import KEYS, Draft
from stockade.policy.sources import BASE, PROFILES, Sources, is_builtin, names_in
from stockade.typed import NamedTuple, TypeVar

PROJECT_PROFILE = "stockade.yaml"
USER_PROFILE = "config.yaml"
PROJECTS = "projects"  # beside it, with a profile of the user's for each
MANAGED_POLICY = "/etc/stockade/policy.yaml"

T = TypeVar("T")


class Flag(NamedTuple):
    """A flag is a profile of one key."""

    option: str
    keys: tuple[str, ...]
    value: str


class Around(NamedTuple):
    """A profile of a folder that is not the workspace. Its paths start at that folder."""

    folder: str
    file: str
    vet: Callable[[dict[str, bytes]], None] | None = None  # raises unless its files are trusted


class Request(NamedTuple):
    """The layers that a caller asks for, beside those that always apply."""

    profiles: Sequence[str | Node] = ()  # a node is a name, a path or a profile written in place
    flags: Sequence[Flag] = ()
    project_profile: bool = True
    command: str = ""
    ask: bool = True  # False runs no package manager; such a policy must not be launched
    around: Sequence[Around] = ()  # they come before the project's own


def profile_folders(places: Places) -> list[str]:
    return [os.path.join(places.config, "profiles"), PROFILES]


class Layers:
    """Adds profiles and flags to a draft that starts as the base profile."""

    def __init__(self, places: Places, cache: Cache) -> None:
        self._places = places
        self._folders = profile_folders(places)
        self.sources = Sources(places, cache)
        self.draft = Draft(places.home)
        self.warnings: list[str] = []
        self._managed = Managed()
        self.add_file(BASE)

    def _syscalls(self, node: Node) -> Syscalls:
        return syscalls.load(node, self.sources, root=os.getuid() == 0)

    def locate(self, node: Node) -> str | None:
        return self.sources.locate(node, self._folders)

    def add_file(self, path: str, asker: Node | None = None) -> None:
        if path == BASE and self.sources.read:
            return  # applied again, its defaults would undo the layers in between
        with self.sources.opened(path, asker) as document:
            if path.lower().endswith(".json"):
                document = self._converted(document)
            own = ("builtin", "agent") if is_builtin(path) else ()
            self.add_document(document, (*KEYS, *own))

    def _converted(self, document: Node) -> Node:
        from stockade.policy import importers

        if not (kind := importers.recognise(document)):
            return document
        held = {each.name for each in self.draft.network.gateway.credentials}
        converter = importers.Converter(document, kind, self._places, held)
        for warning in converter.brief():  # some name the key that would do the same here
            locked = self._managed.forbids(
                *re.findall(r"\b(?:filesystem|network|env)\.\w+", warning)
            )
            self.warnings.append(f"{warning} ({locked})" if locked else warning)
        return converter.node()

    def add_agent(self, command: str) -> None:
        """Only an agent's: that `node` is the command is no reason to open its registry."""
        if path := names_in(PROFILES).get(os.path.basename(command)):
            with self.sources.opened(path, None) as document:
                is_agent = "agent" in document.fields()
            if is_agent:
                self.add_file(path)

    def add_managed(self) -> Policy:
        from stockade.policy import managed

        before = len(self.sources.read)
        self._folders = [PROFILES]  # a user's profile must not stand in for one that it extends
        with self.sources.opened(MANAGED_POLICY, None) as document:
            locks = managed.locks(document.fields().get("locked"))
            self.add_document(document, (*KEYS, "locked"))
        self._folders = profile_folders(self._places)
        files = self.sources.read[before:]
        managed.check_owners(path for path in files if not is_builtin(path))
        digest = hashing.digest(self.sources.contents(before)[files[0]]).hex()
        self._managed = Managed(tuple(files), locks, digest=digest)
        return self.finish()

    def add_document(self, document: Node, keys: Sequence[str] = KEYS) -> None:
        fields = Node(document.value, document.origin, "").fields(keys)
        for item in fields["extends"].items() if "extends" in fields else ():
            if parent := self.locate(item):
                self.add_file(parent, item)
        self.draft.apply(fields, self._places.workspace, self._syscalls)

    def add_project(self) -> dict[str, bytes]:
        """Add the workspace's profile, and return the files that trust in it rests on."""
        before = len(self.sources.read)
        self.add_file(os.path.join(self._places.workspace, PROJECT_PROFILE))
        return self.sources.contents(before)

    def add_around(self, around: Around) -> None:
        places, before = self._places, len(self.sources.read)
        self._places = places._replace(workspace=around.folder)
        self.add_file(around.file)
        self._places = places
        if around.vet:
            around.vet(self.sources.contents(before))

    def add_flag(self, flag: Flag) -> None:
        value: object = flag.value
        for key in reversed(flag.keys):
            value = {key: ((value, 0), 0)}
        fields = Node(value, Origin(flag.option), "").fields()
        self.draft.apply(fields, self._places.start, self._syscalls)

    def finish(self) -> Policy:
        policy = self.draft.finish(tuple(dict.fromkeys(self.sources.read)))
        return policy._replace(
            warnings=tuple(self.warnings), size=self.sources.size, managed=self._managed
        )


def merge(
    request: Request,
    places: Places,
    cache: Cache,
    vet: Callable[[dict[str, bytes]], None],
    own: str | None = None,
) -> tuple[Policy, Policy | None]:
    """All the layers together, and the managed policy alone, whose locks are still to enforce.

    `vet` raises unless the project's files are trusted. It gets none if the project has no profile.
    `own` is where the user's own profile for this project would be.
    """
    layers = Layers(places, cache)
    ceiling = layers.add_managed() if _present(*os.path.split(MANAGED_POLICY)) else None
    layers.add_agent(request.command)
    if _present(places.config, USER_PROFILE):
        layers.add_file(os.path.join(places.config, USER_PROFILE))
    for around in request.around:
        if _present(*os.path.split(around.file)):
            layers.add_around(around)
    if own and _present(*os.path.split(own)):
        layers.add_file(own)
    flag = Origin("--profile")
    askers = [p if isinstance(p, Node) else Node(p, flag, "--profile") for p in request.profiles]
    named = [(None if isinstance(a.value, dict) else layers.locate(a), a) for a in askers]
    if request.project_profile:
        project = os.path.join(places.workspace, PROJECT_PROFILE)
        chosen = {os.path.realpath(path) for path, _ in named if path}
        if not _present(places.workspace, PROJECT_PROFILE):
            vet({})
        elif os.path.realpath(project) not in chosen:
            vet(layers.add_project())
    for path, asker in named:
        if path:
            layers.add_file(path, asker)
        elif isinstance(asker.value, dict):
            layers.add_document(asker)
    for each in request.flags:
        layers.add_flag(each)
    return layers.finish(), ceiling


def managed_alone(places: Places) -> Policy | None:
    """The base and the administrator's policy. It needs no state folder."""
    if not _present(*os.path.split(MANAGED_POLICY)):
        return None
    return Layers(places, _NoCache()).add_managed()


class _NoCache:
    def cached(self, key: object, compute: Callable[[], T]) -> T:
        return compute()


def project_alone(places: Places, cache: Cache) -> tuple[Policy, dict[str, bytes]]:
    """The base and the workspace's profile, with the content of that profile's files."""
    _present(places.workspace, PROJECT_PROFILE)
    layers = Layers(places, cache)
    files = layers.add_project()
    return layers.finish(), files


def _present(folder: str, name: str) -> bool:
    """Is a profile there? One that is passed over by mistake takes its denials with it."""
    if present(path := os.path.join(folder, name)):
        return True
    if present(other := path.removesuffix(".yaml") + ".yml"):
        raise StockadeError(f"{other} would not be read", hint=f"rename it to {name}")
    refuse_broken_link(folder)
    return False
