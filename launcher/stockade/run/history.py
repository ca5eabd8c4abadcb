"""Copies this project's earlier conversations into the private home. Nothing goes back.

A copy follows the host's file, and goes with it, until the agent inside changes it.
"""

import glob
import json
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial

from stockade.fs import tree
from stockade.fs.files import read_start, write_atomically
from stockade.fs.links import resolve
from stockade.fs.paths import within
from stockade.plan.access import Access
from stockade.plan.model import Plan
from stockade.policy.model import Kind
from stockade.policy.patterns import covers
from stockade.run.inside import reach
from stockade.typed import IO, Any, NamedTuple

MAX_BYTES = 256 * 1024 * 1024  # the newest come first
_HEAD = 256 * 1024


class _File(NamedTuple):
    changed: int
    size: int
    inside: str
    write: Callable[[IO[bytes]], object]


def slug(path: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "-", path)


def bring(plan: Plan, gate: int, ledger_path: str | None, warn: Callable[[str], None]) -> None:
    """The ledger has the time that each copy was given, and the owner of each log that was read."""
    ledger: dict[str, dict[str, Any]] = {"copied": {}, "owners": {}}
    with suppress(FileNotFoundError), open(ledger_path or "", "rb") as file:
        ledger = json.load(file)
    before, finder = json.dumps(ledger), _Finder(plan, ledger["owners"])
    wanted, room = {}, MAX_BYTES
    for each in sorted(finder.files(), key=lambda each: -each.changed):
        if (room := room - each.size) >= 0:
            wanted[each.inside] = each
    for path in {*wanted, *ledger["copied"]}:
        given, source = ledger["copied"].get(path), wanted.get(path)
        if (source and source.changed == given) or not (source or finder.is_searched(path)):
            continue
        try:
            with ExitStack() as stack:
                _follow(reach(path, gate, stack), given, source)
        except OSError as error:
            warn(f"the earlier conversation {path} is not carried in: {error.strerror or error}")
        else:
            ledger["copied"].pop(path, None)
            ledger["copied"] |= {path: source.changed} if source else {}
    if ledger_path and (text := json.dumps(ledger)) != before:
        write_atomically(ledger_path, text.encode())


def _follow(target: str, given: int | None, source: _File | None) -> None:
    with suppress(FileNotFoundError):
        # A database keeps its latest changes beside it.
        if os.lstat(target).st_mtime_ns != given or os.path.lexists(f"{target}-wal"):
            return
        os.unlink(target)
    if source:
        with open(target, "xb", opener=partial(os.open, mode=0o600)) as file:
            source.write(file)
            file.flush()
            os.utime(file.fileno(), ns=(source.changed, source.changed))


class _Finder:
    """Finds the host's files by the `history` entries of the agents' profiles."""

    def __init__(self, plan: Plan, owners: dict[str, Any]) -> None:
        self._plan, self._owners = plan, owners
        self._entries = [each for agent in plan.policy.agents for each in agent.setup.history]
        self._denials = [rule for rule in plan.policy.paths if rule.kind is Kind.DENY]

    def is_searched(self, path: str) -> bool:
        """Another agent's copies, in the same home, are none of this run's business."""
        return any(within(path, inside) for _, inside, _ in self._entries)

    def _usable(self, path: str, target: str) -> str | None:
        """Its real path. To resolve it again would follow a link that was planted meanwhile."""
        found = resolve(path)
        names = (path, found.path, target)
        denied = any(covers(rule, each) for rule in self._denials for each in names)
        usable = found.exists and not denied and not self._plan.untrusted.planted(found)
        return found.path if usable else None

    def files(self) -> Iterator[_File]:
        # Other projects' sandboxes read a shared home.
        shared = self._plan.policy.home.value.startswith("shared:")
        for outside, inside, entry in () if shared else self._entries:
            if self._plan.rules.verdict(inside).access is not Access.PRIVATE:
                continue
            for path in self._paths(outside, entry):
                with suppress(FileNotFoundError, PermissionError):
                    found = os.lstat(path)
                    target = inside + path.removeprefix(outside)
                    ours = stat.S_ISREG(found.st_mode) and self._is_ours(outside, path, entry)
                    if ours and (real := self._usable(path, target)):
                        yield self._file(real, found, target, entry)

    def _paths(self, top: str, entry: dict[str, Any]) -> Iterator[str]:
        for pattern in entry.get("files", ()):
            for place in {self._plan.start, self._plan.workspace}:
                named = pattern.replace("{slug}", slug(place))
                yield from (f"{top}/{n}" for n in glob.iglob(named, root_dir=top, recursive=True))
                if named == pattern:
                    break
        yield from [top] * ("files" not in entry)

    def _is_ours(self, top: str, path: str, entry: dict[str, Any]) -> bool:
        if "marker" in entry:
            folder = path.removeprefix(top).split("/")[1]
            owner = os.fsdecode(read_start(f"{top}/{folder}/{entry['marker']}", 4096)).strip()
            return within(owner, self._plan.workspace)
        if "owner" not in entry or "lines" in entry:
            return True
        if owner := self._owners.get(path) or self._owner(read_start(path, _HEAD), entry):
            self._owners[path] = owner
        named = all("{slug}" in pattern for pattern in entry["files"])
        return within(owner, self._plan.workspace) if owner else named

    def _owner(self, text: bytes, entry: dict[str, Any]) -> str:
        found = re.search(rb'"%s": ?("(?:[^"\\]|\\.)*")' % entry["owner"].encode(), text)
        with suppress(ValueError):
            return str(json.loads(found[1])) if found else ""
        return ""

    def _file(self, path: str, found: os.stat_result, target: str, entry: dict[str, Any]) -> _File:
        if "rows" in entry:
            changed = found.st_mtime_ns
            with suppress(FileNotFoundError):
                changed = max(changed, os.lstat(f"{path}-wal").st_mtime_ns)
            return _File(changed, 0, target, partial(self._rows, path, entry["rows"]))
        return _File(found.st_mtime_ns, found.st_size, target, partial(self._copy, path, entry))

    def _copy(self, path: str, entry: dict[str, Any], target: IO[bytes]) -> None:
        with open(tree.open_file(path), "rb") as source:
            if "lines" not in entry:
                target.writelines(iter(partial(source.read, 1 << 20), b""))
            owned = ((line, self._owner(line, entry)) for line in source)
            target.writelines(line for line, by in owned if by and within(by, self._plan.workspace))

    def _rows(self, path: str, rows: dict[str, str], target: IO[bytes]) -> None:
        """A database with the same tables, and only the rows that the profile selects."""
        import sqlite3
        from urllib.parse import quote

        try:
            with closing(sqlite3.connect(":memory:", uri=True)) as copy:
                copy.execute("ATTACH ? AS host", [f"file:{quote(os.fsencode(path))}?mode=ro"])
                copy.execute("BEGIN")
                listing = "SELECT name, sql FROM host.sqlite_master WHERE name NOT LIKE 'sqlite%'"
                made = dict(copy.execute(listing))
                for statement in made.values():
                    copy.execute(statement)
                for table, condition in rows.items():
                    if table in made:
                        statement = f"INSERT INTO main.{table} SELECT * FROM host.{table}"
                        copy.execute(
                            f"{statement} WHERE {condition}", {"project": self._plan.workspace}
                        )
                copy.commit()
                target.write(copy.serialize())
        except sqlite3.Error as error:
            raise OSError(str(error)) from None
