"""Tells which of a run's changes are to files that the project ignored before the run.

Only the rules that were kept at the start count, so a run hides nothing by ignoring it. A file that
is protected, tracked, staged, in one of the run's commits or run by git never counts as ignored.
"""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

from stockade.fs import tree
from stockade.fs.files import read_regular
from stockade.fs.paths import enclosing, lineage, within
from stockade.git import preferences, repos
from stockade.git.command import Git
from stockade.git.repos import Repo
from stockade.git.store import Store
from stockade.state import ignores
from stockade.state.held import Layer
from stockade.state.ignores import Ignores
from stockade.typed import TYPE_CHECKING
from stockade.workspace.review.changes import Change

if TYPE_CHECKING:
    from stockade.workspace.review.review import Review

_NAME = ".gitignore"
_MAX_RULES = 4 * 1024 * 1024
_ANY = "\x01\x02"  # a name that only a pattern for everything in a folder matches


def _text(path: str) -> str:
    """Git too passes over a list that it cannot read. Without it, more is shown."""
    with suppress(OSError):
        return read_regular(path, _MAX_RULES).removeprefix(b"\xef\xbb\xbf").decode("latin-1")
    return ""


def record(layer: Layer, known: Iterable[Repo], git: Git) -> None:
    """Keep the rules as they are now. For a new layer, before any sandbox has it."""
    if not git.installed:
        return
    target = layer.target
    found = {repo.top: repo for repo in known if repo.top and within(repo.top, target)}
    around = next(filter(None, map(repos.at_top, [*lineage(target)][:-1])), None)
    outermost = around.top if around and around.top else target
    found |= {outermost: around} if around else {}
    above = (f"{each}/{_NAME}" for each in lineage(target) if within(each, outermost))
    below = (f"{target}/{name}" for name in layer.before if name.endswith(f"/{_NAME}"))
    files = {path: _text(path) for path in (*above, *below) if not os.path.islink(path)}
    users = cache(lambda folder: _text(preferences.excludes_file(git, folder)))
    excludes = {outermost: users(outermost)}
    for top, repo in found.items():
        own = b"excludesfile" in repos.contents(f"{repo.common}/config").lower()
        listed = users(top if own or top == outermost else "/")
        excludes[top] = f"{listed}\n{_text(f'{repo.common}/info/exclude')}"
    Ignores({p: text for p, text in files.items() if text}, excludes, [*found.values()]).save(layer)


def ignored(review: "Review") -> dict[str, str]:
    """By the path of each such change in `review.files`, the folder that it is counted under."""
    found: dict[str, str] = {}
    for layer in (view.layer for view in review.views):
        if rules := ignores.load(layer):
            by_top: dict[str, list[Change]] = {}
            for change in (c for c in review.files if c.layer is layer and "/.git/" not in c.path):
                top = enclosing(change.path.rpartition("/")[0] or "/", rules.excludes)
                by_top.setdefault(top or layer.target, []).append(change)
            for top, changes in by_top.items():
                found |= _in_tree(top, changes, rules, review)
    if not found:
        return found
    in_git = review.paths_in_git()
    for change in (each for each in review.files if each.path in found):
        if change.path in in_git or review.protected(change) or review.runs_next(change.path):
            del found[change.path]
    _settle_folders(review.files, found)
    return found


def _only_a_folder(change: Change) -> bool:
    return all(stat.S_ISDIR(mode) for mode in (change.original, change.new) if mode)


def _settle_folders(changes: list[Change], found: dict[str, str]) -> None:
    """A folder goes with the changes in it: one that a shown file needs is shown."""
    inside: dict[str, str] = {}  # empty if anything in the folder is shown
    for change in reversed(changes):
        path = change.path
        if path in inside and not inside[path]:
            found.pop(path, None)
        elif path in inside and _only_a_folder(change) and not (change.original and change.new):
            found.setdefault(path, inside[path])
        parent = path.rpartition("/")[0]
        if path in found:
            inside.setdefault(parent, found[path])
        else:
            while parent and inside.get(parent) != "":
                inside[parent] = ""
                parent = parent.rpartition("/")[0]


def _in_tree(top: str, changes: list[Change], rules: Ignores, review: "Review") -> dict[str, str]:
    from stockade.git import ignore

    layer, git = changes[0].layer, review.git

    def matched(start: str, paths: Iterable[str], folders: set[str]) -> set[str]:
        prefix = f"{start}/"
        files = {
            path.removeprefix(prefix): text.encode("latin-1")
            for path, text in rules.files.items()
            if os.path.dirname(path) in folders and path.startswith(prefix)
        }
        names = [path.removeprefix(prefix) for path in paths]
        excludes = rules.excludes[top].encode("latin-1") if start == top else b""
        return {prefix + n for n in ignore.matched(git, files, excludes, names, review.folder)}

    asked = {c.path: f"{c.path}/{_ANY}" if _only_a_folder(c) else c.path for c in changes}
    parents = {path.rpartition("/")[0] or "/" for path in asked.values()}
    folders = {folder for parent in parents for folder in lineage(parent)}
    start, target = top, layer.target
    # A project in a folder that an outer repository ignores is not that repository's.
    above = {*lineage(os.path.dirname(target))}
    if top in above and matched(top, [f"{target}/{_ANY}"], above):
        start = target
    probes = (f"{folder}/{_ANY}" for folder in folders if folder.startswith(f"{start}/"))
    hits = matched(start, {*asked.values(), *probes}, folders)

    @cache
    def group(folder: str) -> str:
        return next((f for f in reversed([*lineage(folder)]) if f"{f}/{_ANY}" in hits), folder)

    found = {path: group(name.rpartition("/")[0]) for path, name in asked.items() if name in hits}
    if found:
        for repo in (each for each in rules.repos if each.top == top):
            for path in _tracked(Store(repo, git, review.state), review):
                found.pop(path, None)
    return found


def _tracked(store: Store, review: "Review") -> Iterator[str]:
    """Now, or in the commit that the run began at."""
    repo = store.repo
    if not tree.exists(repo.gitdir):
        return
    head = review.start and repos.head_commit(review.start.refs.get(repo.gitdir, {}))
    names = store.run("ls-files", "-z", *([f"--with-tree={head}"] if head else ()))
    yield from (f"{repo.top}/{name}" for name in os.fsdecode(names).split("\0")[:-1])
