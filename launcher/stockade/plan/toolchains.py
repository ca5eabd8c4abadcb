"""What the sandbox gets of a toolchain in use. `profiles/tools/toolchains.yaml` names the keys."""

import base64
import os
import re
import stat
from collections.abc import Callable, Iterator

from stockade import hashing
from stockade.errors import StockadeError
from stockade.fs.links import Link, Resolved, resolve
from stockade.fs.paths import enclosing, lineage, within
from stockade.host.untrusted import Untrusted
from stockade.linux import forks
from stockade.plan.environment import ToolVariable
from stockade.policy import templates
from stockade.policy.document import Node
from stockade.policy.model import WILDCARD, Origin, PathRule, Places, Policy, Setting
from stockade.policy.patterns import matcher
from stockade.state.folder import State
from stockade.typed import Protocol

_MOST_ENTRIES = 500  # each is a mount, and costs a start about a millisecond
_SECRET = re.compile(r"(?i)token|passw|secret|credential|api.?key")


class Gathering(Protocol):
    """The search for tools, which loads this module once it meets a toolchain."""

    policy: Policy
    places: Places
    state: State
    untrusted: Untrusted
    denials: Callable[[str], set[PathRule]]
    found: dict[str, tuple[Resolved, Origin]]
    links: list[Link]
    opened: set[str]
    own: set[str]
    files: dict[str, str | bytes]
    variables: list[ToolVariable]
    warnings: list[str]

    def show(self, path: str, origin: Origin) -> Resolved | None: ...
    def follow(self, folder: str, origin: Origin) -> None: ...
    def moved(self, path: str) -> str: ...
    def too_wide(self, path: str) -> bool: ...
    def at_home(self, path: str) -> bool: ...
    def free(self, path: str) -> bool: ...


class Toolchain:
    """One entry of that file, in one of its folders."""

    def __init__(self, tools: Gathering, entry: Node, folder: str) -> None:
        self._tools, self._fields, self._folder = tools, entry.fields(), folder
        self._origin, self._places = entry.origin, tools.places
        digest = hashing.digest(os.fsencode(self._places.workspace))
        self._values = {
            "FOLDER": folder,
            "NAME": os.path.basename(folder),
            "HOME": self._places.home,
            "WORKSPACE_ID": base64.urlsafe_b64encode(digest)[:8].decode(),
        }

    def _items(self, key: str) -> list[Node]:
        return self._fields[key].items() if key in self._fields else []

    def _pairs(self, key: str) -> dict[str, Node]:
        return self._fields[key].fields() if key in self._fields else {}

    def _filled(self, text: str) -> str:
        return templates.fill(text, self._values, self._origin.error, True) or ""

    def _path(self, text: str) -> str:
        """Where it is inside."""
        start = self._places.home if text.startswith("~/") else self._folder
        return os.path.normpath(os.path.join(start, self._filled(text.removeprefix("~/"))))

    def _matches(self, text: str) -> Iterator[tuple[str, str]]:
        """Each path of the host that the text names, and where it is inside."""
        inside = self._path(text.replace("*", WILDCARD))
        outside = self._tools.moved(inside) if text.startswith("~/") else inside
        start = outside.partition(WILDCARD)[0].rpartition("/")[0]
        for path in expand(self._tools, outside):
            if not text.endswith("/") or os.path.isdir(path):
                usual = inside.partition(WILDCARD)[0].rpartition("/")[0] + path.removeprefix(start)
                yield path, usual if WILDCARD in inside else inside

    def add(self) -> None:
        tools = self._tools
        tools.own.update(self._path(item.text()) for item in self._items("own"))
        tools.opened.update(self._path(item.text()) for item in self._items("opens"))
        for text in (item.text() for item in self._items("read")):
            if text.endswith("*") and text[:-1][-1:] in ("/", ""):
                for folder, _ in self._matches(text[:-1] or "."):
                    tools.opened.add(os.path.realpath(folder))
                    tools.show(folder, self._origin)
            else:
                for path, _ in self._matches(text):
                    tools.show(path, self._origin)
        for key in ("copy", "large"):
            for item in self._items(key):
                for path, inside in self._matches(item.text()):
                    self._copy(path, inside, large=key == "large")
        for text, recipe in self._pairs("settings").items():
            for path, inside in self._matches(text):
                self._settings(path, inside, recipe)
        if tools.at_home(self._folder):
            for text, content in self._pairs("write").items():
                tools.files[self._path(text)] = os.fsencode(self._filled(content.value))
            tools.links += (Link(self._path(n), to.text()) for n, to in self._pairs("link").items())
        self._above()
        tools.variables += ((Setting(i.text(), self._origin), None) for i in self._items("pass"))
        at_home = self._pairs("set_at_home") if tools.at_home(self._folder) else {}
        for name, value in (self._pairs("set") | at_home).items():
            tools.variables.append((Setting(name, self._origin), self._filled(value.text())))

    def _copy(self, path: str, inside: str, *, large: bool) -> None:
        """What a rule restricts is shown instead, so that the rule holds."""
        tools, found = self._tools, resolve(path)
        kept = not (large and tools.policy.home.value == "temporary")
        free = not tools.untrusted.planted(found) and not tools.untrusted.holds(found.path)
        free &= not any(within(place, found.path) for place in tools.untrusted.places)
        if found.exists and kept and free and tools.at_home(inside) and tools.free(found.path):
            tools.files[inside] = found.path
            tools.own.add(inside)
        else:
            tools.show(path, self._origin)
        if found.folder:
            tools.follow(found.path, self._origin)

    def _settings(self, path: str, inside: str, recipe: Node) -> None:
        tools, found = self._tools, resolve(path)
        if (
            not stat.S_ISREG(found.mode)
            or tools.untrusted.planted(found)
            or tools.denials(found.path)
        ):
            return
        kind, keep = (recipe.fields()[key].text() for key in ("format", "keep"))
        try:
            tools.files[inside] = _kept(tools, found, kind, keep)
        except StockadeError as error:
            tools.warnings.append(f"{error}, so it is not carried in")

    def _above(self) -> None:
        parents = list(lineage(self._places.workspace))[1:]
        for item in self._items("above"):
            recipes = item.fields() if isinstance(item.value, dict) else {item.text(): None}
            for name, recipe in recipes.items():
                for path in (os.path.join(parent, name) for parent in parents):
                    if not os.path.isfile(path) or path in self._tools.files:
                        continue
                    if recipe:
                        self._settings(path, path, recipe)
                    else:
                        self._tools.show(path, self._origin)


def _kept(tools: Gathering, found: Resolved, kind: str, keep: str) -> bytes:
    """Read in a fork, so that the launcher never holds what is left out."""

    def job() -> bytes:
        from stockade.host import configs

        values = (
            each._replace(value=re.sub(r"(?<=://)[^/\s]*@", "", each.value))
            if isinstance(each.value, str)
            else each
            for each in configs.load(found.path, kind)
            if re.fullmatch(keep, each.key) and not _SECRET.search(each.path[-1])
            if "install_env" not in each.path
        )
        return configs.dump(values, kind).encode()

    status = os.stat(found.path)
    key = (found.path, status.st_ino, status.st_size, status.st_ctime_ns, keep)
    return tools.state.cached(key, lambda: forks.call(f"reading {found.path}", job))


def expand(tools: Gathering, pattern: str) -> list[str]:
    """The paths that exist and match."""
    start, _, rest = pattern.partition(WILDCARD)
    if pattern == start:
        return [pattern] if os.path.lexists(pattern) else []
    folder, _, before = start.rpartition("/")
    after, slash, below = rest.partition("/")
    matches = matcher(before + WILDCARD + after)
    names = (n for n in _names(tools, folder) if matches(n) and (before or n[0] != "."))
    return [path for name in names for path in expand(tools, f"{folder}/{name}{slash}{below}")]


def _names(tools: Gathering, folder: str) -> list[str]:
    # Its entries are deeper than a denial of this very folder, and would win over it.
    if tools.too_wide(folder) or tools.denials(folder) - tools.denials(os.path.dirname(folder)):
        return []
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def split(tools: Gathering, visit: Callable[[str], None]) -> None:
    """Show an opened folder entry by entry, so that the folder itself is the private home's."""
    opened = {step for path in tools.opened for step in lineage(path)}
    holding = {step for path in tools.own for step in lineage(path)}
    pending = list(tools.found.values())
    tools.found.clear()
    tools.links[:] = [link for link in tools.links if not enclosing(link.path, tools.own)]
    while pending:
        found, origin = pending.pop()
        path = found.path
        if path in tools.found or enclosing(path, tools.own):
            continue
        if found.folder:
            visit(path)
        opens = path in opened and tools.at_home(path)
        names = _names(tools, path) if found.folder and (opens or path in holding) else None
        if names is None or (len(names) > _MOST_ENTRIES and path not in holding):
            tools.found[path] = found, origin
            continue
        for entry in (f"{path}/{name}" for name in names if name[0] != "."):
            if stat.S_ISLNK(mode := os.lstat(entry).st_mode):
                tools.links.append(Link(entry, os.readlink(entry)))
            elif stat.S_ISDIR(mode) or stat.S_ISREG(mode):
                pending.append((Resolved(entry, mode), origin))
