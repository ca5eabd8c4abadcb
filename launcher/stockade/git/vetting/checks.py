"""For each command, the files that it would write and cannot."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from stockade.git.vetting.line import SHAPING, Line
from stockade.git.vetting.repository import Repository, unescaped

_REPLAYING = "-f --force-rebase --no-ff -i --interactive -x --exec --signoff --ignore-date"
_RESUMING = "--abort --continue --skip --quit --edit-todo --show-current-patch"


def _checkout(repo: Repository, line: Line) -> set[str]:
    if line.has("-p --patch"):  # it applies a patch; see git/read_only.py
        return set()
    source, paths = "", line.all_paths
    if line.words:
        find = repo.branch if len(paths) == 1 else repo.revision
        source = find(line.words[0])
        paths = paths[bool(source) :]
    if not paths:
        return repo.moving_to(source or "HEAD", forced=line.has("-f --force"))
    line.chosen = paths
    return repo.restored(source, paths, deleting=line.has("--no-overlay"))


def _switch(repo: Repository, line: Line) -> set[str]:
    if line.has("--orphan"):
        target = repo.ask("hash-object", "-t", "tree", os.devnull)
    else:
        target = repo.branch(line.words[0]) if line.words else "HEAD"
    return repo.moving_to(target, forced=line.has("-f --force --discard-changes"))


def _restore(repo: Repository, line: Line) -> set[str]:
    staged = line.has("-S --staged")
    if line.has("-p --patch") or not line.all_paths or (staged and not line.has("-W --worktree")):
        return set()
    source, line.chosen = line.value("-s --source") or "HEAD" * staged, line.all_paths
    if source and not (source := repo.revision(source)):
        return set()
    return repo.restored(source, line.all_paths, deleting=not line.has("--overlay"))


def _reset(repo: Repository, line: Line) -> set[str]:
    if not line.has("--hard --merge --keep"):
        return set()
    return repo.moving_to(repo.revision([*line.words, "HEAD"][0]), forced=line.has("--hard"))


def _keeps_ours(line: Line) -> bool:
    return line.value("-s --strategy") == "ours"


def _merge(repo: Repository, line: Line) -> set[str]:
    found: set[str] = set()
    if not (line.has(_RESUMING) or _keeps_ours(line)):
        for theirs in filter(None, map(repo.revision, line.words or ["@{upstream}"])):
            found |= repo.merging(repo.ask("merge-base", "HEAD", theirs), theirs)
    return found


def _pick(repo: Repository, line: Line) -> set[str]:
    if line.has(_RESUMING) or _keeps_ours(line) or not line.words:
        return set()
    return repo.unguarded(repo.touched("--no-walk", *line.words))


def _rebase(repo: Repository, line: Line) -> set[str]:
    if line.has(_RESUMING):
        return set()
    if line.has("--root"):
        return repo.unguarded(repo.touched([*line.words, "HEAD"][0]))
    upstream, branch = map(repo.revision, [*(line.words or ["@{upstream}"]), "HEAD"][:2])
    base = repo.ask("merge-base", upstream, branch)
    onto = base if line.has("--keep-base") else repo.revision(line.value("--onto") or upstream)
    merges = repo.ask("rev-list", "-1", "--merges", f"{base}..{branch}")
    if onto == base and not (merges or line.has(_REPLAYING)):
        return repo.moving_to(branch)  # it is up to date
    picked = repo.touched("--cherry-pick", "--right-only", f"{upstream}...{branch}")
    return repo.moving_to(onto) | repo.unguarded(picked)


def _stash(repo: Repository, line: Line) -> set[str]:
    action, *rest = line.words or ["push"]
    if action in ("apply", "pop"):
        entry = [*rest, "0"][0]
        entry = f"stash@{{{entry}}}" if entry.isdigit() else entry
        return repo.merging(f"{entry}^", entry)
    if action not in ("push", "save") or line.has("-p --patch -S --staged"):
        return set()
    paths = [*rest, *(line.paths or ())] if action == "push" else []
    line.chosen = paths if action == "push" else None
    found = repo.restored("HEAD", paths)
    if not ((everything := line.has("-a --all")) or line.has("-u --include-untracked")):
        return found
    if paths:  # then no folder is removed
        kinds = ["--exclude-standard"] * (not everything)
        return found | repo.fixed(repo.names("ls-files", "--full-name", "-o", *kinds, "--", *paths))
    rows = repo.ask("-C", repo.top, "clean", "-ndx" if everything else "-nd", *repo.worth_a_look())
    gone = {unescaped(os.fsencode(n)) for n in re.findall(r'(?m)^Would remove "?(.*?)"?$', rows)}
    return found | repo.fixed(gone) | repo.mounted_in(*gone)


def _patch(repo: Repository, line: Line) -> set[str]:
    """A patch in a pipe can be read only once. For that, see git/read_only.py."""
    files = [os.path.join(repo.here, path) for path in line.all_paths]
    looks = line.has("--cached --check --stat --numstat --summary") and not line.has("--apply")
    if looks or not files or not all(map(os.path.isfile, files)):
        return set()
    shaping = [word for name, value in line.given if name in SHAPING for word in (name, value)]
    rows = repo.names("apply", "--numstat", *shaping, "--", *files)
    return repo.fixed({row.split("\t", 2)[-1] for row in rows})


def _tracked(repo: Repository, paths: list[str]) -> Iterator[tuple[bool, str]]:
    """Whether each is a submodule, and its name. Git refuses for itself what it passes over."""
    for row in repo.names("ls-files", "--full-name", "-ts", "--", *paths):
        if not row.startswith("S"):
            yield row.startswith("160000", 2), row.partition("\t")[2]


def _remove(repo: Repository, line: Line) -> set[str]:
    if line.has("--cached -n --dry-run") or not line.all_paths:
        return set()
    rows, line.chosen = list(_tracked(repo, line.all_paths)), line.all_paths
    submodules = (name for linked, name in rows if linked)
    return repo.fixed({name for _, name in rows}) | repo.mounted_in(*submodules)


def _move(repo: Repository, line: Line) -> set[str]:
    if line.has("-n --dry-run"):
        return set()
    sources = [os.path.join(repo.here, path) for path in line.all_paths[:-1]]
    names = {os.path.relpath(path, repo.top) for path in sources}
    return repo.fixed(names) | repo.mounted_in(*sources)


def _submodule(repo: Repository, line: Line) -> set[str]:
    action, *paths = line.all_paths or [""]
    if action != "deinit" or not (paths or line.has("--all")):
        return set()
    return repo.mounted_in(*(name for linked, name in _tracked(repo, paths) if linked))


def _worktree(repo: Repository, line: Line) -> set[str]:
    if len(line.all_paths) != 2 or line.all_paths[0] != "remove":
        return set()
    word, common = line.all_paths[1], repo.ask("rev-parse", "--git-common-dir")
    records, trees = os.path.join(repo.here, common, "worktrees"), {}
    for name in os.listdir(records):
        with suppress(OSError), open(f"{records}/{name}/gitdir", "rb") as file:
            pointer = os.path.join(records, name, os.fsdecode(file.read()).removesuffix("\n"))
            trees[os.path.dirname(os.path.normpath(pointer))] = f"{records}/{name}"
    # Git takes the last parts of a path, if they are those of one worktree alone.
    alike = [tree for tree in trees if tree.endswith(f"/{word}")]
    tree = alike[0] if len(alike) == 1 else os.path.realpath(os.path.join(repo.here, word))
    return (repo.mounted_in(tree) or repo.mounted_in(trees[tree])) if tree in trees else set()


CHECKS = {
    "checkout": _checkout,
    "switch": _switch,
    "restore": _restore,
    "reset": _reset,
    "merge": _merge,
    "cherry-pick": _pick,
    "revert": _pick,
    "rebase": _rebase,
    "stash": _stash,
    "apply": _patch,
    "am": _patch,
    "rm": _remove,
    "mv": _move,
    "submodule--helper": _submodule,
    "worktree": _worktree,
}
