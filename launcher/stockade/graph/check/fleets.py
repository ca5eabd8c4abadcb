"""Turns each entry with `each` into one agent for every item, and `in` into a folder.

An item is only ever a variable's value, a key in JSON, and names below the folder that `in` gives.
"""

import glob
import os
from collections.abc import Callable, Iterator, Mapping

from stockade.errors import StockadeError
from stockade.fs.links import resolve
from stockade.graph.check.document import ITEM, Agent, Graph
from stockade.host.facts import HostFacts
from stockade.host.untrusted import Untrusted
from stockade.policy.document import Node
from stockade.policy.model import Origin, Setting

MAX_EXPANDED = 5000  # agents
MAX_ITEM = 1024  # characters


class Expansion:
    """`known` has what patterns matched when the run began.

    A resumed run keeps to that. An agent may have made folders since, and their names would reach
    the next one as the keys of a result that counts as closed.
    """

    def __init__(
        self, host: HostFacts, known: Mapping[str, list[str]], warn: Callable[[str], None]
    ) -> None:
        self._places, self._known, self._warn = host.places, known, warn
        self._untrusted = Untrusted({*host.state.writable.load(), host.places.workspace})
        self.matches: dict[str, list[str]] = {}

    def of(self, graph: Graph) -> Graph:
        agents: dict[str, Agent] = {}
        for entry in graph.agents.values():
            for agent in self._agents(entry):
                agents[agent.name] = agent
                if len(agents) > MAX_EXPANDED:
                    message = f"with {entry.name}, the graph has more than {MAX_EXPANDED} agents"
                    raise entry.origin.error(message, "split it into several")
        return graph._replace(agents=agents)

    def _agents(self, entry: Agent) -> Iterator[Agent]:
        each, folder = entry.each, entry.folder
        if not each:
            yield entry._replace(folder=folder and self._folder(folder, "", folder.origin))
            return
        if isinstance(each.value, str) and "*" in each.value:
            names = each.text().rstrip("/").split("/")
            fixed = next(number for number, name in enumerate(names) if "*" in name)
            above = "".join(f"{name}/" for name in names[:fixed])
            items = dict.fromkeys(self._matching(each, above, "/".join(names[fixed:])), each.origin)
            folder = folder or Setting(above + ITEM, each.origin)
        else:
            items = _listed(each)
        for item, origin in items.items():
            yield entry._replace(
                name=f"{entry.name}[{item}]",
                item=item,
                among=len(items),
                folder=folder and self._folder(folder, item, origin),
            )

    def _whole(self, path: str) -> str:
        path = self._places.home + path[1:] if path.startswith("~/") else path
        return os.path.join(self._places.start, path)

    def _matching(self, node: Node, above: str, pattern: str) -> list[str]:
        if "**" in pattern or {"", ".", ".."} & {*pattern.split("/")}:
            hint = "write a * for each level, as in repos/*/*"
            raise node.error(f"'{node.value}' has '**', '.' or '..' in or after a wildcard", hint)
        if (found := self._known.get(node.value)) is None:
            top = self._untrusted.follow(self._whole(above), node.origin).path
            found = [""]
            for name in pattern.split("/"):
                found = [each for parent in found for each in self._below(top, parent, name, node)]
        if not found:
            hint = f"it starts at {self._places.start}"
            raise node.error(f"'{node.value}' matches no folder", hint)
        self.matches[node.value] = found
        return found

    def _below(self, top: str, parent: str, pattern: str, node: Node) -> Iterator[str]:
        folder = os.path.join(top, parent)
        try:
            os.scandir(folder).close()  # glob would take a folder that it cannot list for empty
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            raise node.error(
                f"cannot list {folder}: {error.strerror}", "make it readable"
            ) from None
        for name in sorted(
            glob.glob("*".join(map(glob.escape, pattern.split("*"))), root_dir=folder)
        ):
            if not os.path.isdir(path := os.path.join(folder, name)):
                continue
            if os.path.islink(path):
                self._warn(f"{node.origin}: {path} is a link, so it is left out")
            else:
                yield os.path.join(parent, name)

    def _folder(self, written: Setting[str], item: str, origin: Origin) -> Setting[str]:
        before, marked, after = written.value.partition(ITEM)
        above, rest = os.path.split(before) if marked else (before, "")
        path = self._untrusted.follow(self._whole(above and f"{above}/"), written.origin).path
        if marked:
            rest = (rest + marked + after).replace(ITEM, item).rstrip("/")
            if {"", ".", ".."} & {*item.rstrip("/").split("/"), *rest.split("/")}:
                hint = "name a folder below it, without '.', '..' or a leading '/'"
                raise origin.error(f"the item '{item}' would not stay below {path}", hint)
            path = os.path.join(path, rest)
        if (found := resolve(path)).links:
            hint = f"it leads to {found.path}; if you mean that, name it directly"
            raise origin.error(f"{found.links[0].path} is a link", hint)
        if not found.folder:
            hint = f"'in' starts at {self._places.start}, and its folder must exist beforehand"
            raise origin.error(f"{path} is not a folder", hint)
        return Setting(path, written.origin)


def _listed(node: Node) -> dict[str, Origin]:
    items: dict[str, Origin] = {}
    for each in node.items():
        if (item := each.text()) in items:
            raise each.error(f"the item '{item}' is repeated", "remove one")
        if len(item) > MAX_ITEM:
            raise each.error(f"an item may have {MAX_ITEM} characters", "put the rest in a file")
        items[item] = each.origin
    if not items:
        hint = 'write a list, or a pattern such as "repos/*"'
        raise StockadeError(f"{node.name} has no item", where=node.origin, hint=hint)
    return items
