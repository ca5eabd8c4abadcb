"""Brings a run's work as a new branch, and leaves the user's files, index and HEAD alone."""

import os
import stat
from collections.abc import Container, Iterator

from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.fs.paths import enclosing, lineage, within
from stockade.git import branches, entries, ignore, index, repos
from stockade.git.store import Commit
from stockade.git.work import Work
from stockade.state import held
from stockade.typed import NamedTuple
from stockade.workspace.review import leftovers
from stockade.workspace.review.review import Review


class Branch(NamedTuple):
    """What `apply --branch` made."""

    work: Work
    commits: list[Commit]
    left_out: dict[str, list[str]]  # by the reason; all of it is still held


def make(
    review: Review, workspace: str, name: str, ignored: Container[str], *, protected: bool
) -> Branch:
    work = _repository(review, workspace)
    branches.check_new(work, name)
    top, last = work.repo.top or "", repos.head_commit(work.inside)
    work.fetch([last] if last else [])
    committed = entries.of_tree(work.host, last)
    left_out: dict[str, list[str]] = {}
    with tree.batch():
        found = dict(_files(review, top))
        unwanted = _ignored_now(
            review, top, found.keys() - committed.keys() - {*work.staged.changed}
        )
        changes = {change.path: change for change in review.files}
        for each in list(found):
            path, new = f"{top}/{each}", each not in committed
            if _in_another_repository(review, top, each):
                reason = "in another repository"
            elif new and (path in ignored or each in unwanted):
                reason = "ignored by git"
            elif not protected and (
                review.protected(changes[path]) if path in changes else review.protects(path)
            ):
                reason = "protected, until you add --protected"
                if branches.is_committed(work, committed.get(each), found[each]):
                    reason = ""
            else:
                continue
            del found[each]
            if reason and path in changes:
                left_out.setdefault(reason, []).append(path)
        result, filtered = branches.tree_with(work, last, found)
    tip = last
    if entries.of_tree(work.host, result) != committed:
        tip = branches.commit(
            work, result, last, f"Changes of run {os.path.basename(review.folder)}"
        )
    if not tip or tip == repos.head_commit(work.start):
        raise StockadeError("the run has no commit and no change that a branch could hold")
    for path in (f"{top}/{each}" for each in filtered):
        left_out.setdefault("it needs one of git's filters", []).append(path)
    for reason, path in _beside_the_branch(review, work, tip):
        left_out.setdefault(reason, []).append(path)
    branches.create(work, name, tip)
    return Branch(work, work.host.commits({tip}, repos.tips(work.now)), left_out)


def _repository(review: Review, workspace: str) -> Work:
    works = {work.repo.top: work for work in review.repositories if work.repo.top}
    if top := enclosing(workspace, works):
        return works[top]
    if review.unreadable:
        raise StockadeError(review.unreadable[0], hint="to apply the files: stockade apply RUN .")
    raise StockadeError(
        "the run holds no review of a repository, so there can be no branch",
        hint="apply it without --branch",
    )


def _files(review: Review, top: str) -> Iterator[tuple[str, str | None]]:
    """Each name that the run changed, whatever the host has done, and where its content is."""
    for view in review.left.by_target.values():
        for name in view.touched:
            path, (source, mode) = f"{view.layer.target}/{name}", view.locate(name)
            if within(path, top) and not review.in_old_gitdir(path):
                before = view.layer.before.get(name, [0])[0]
                if mode and not stat.S_ISDIR(mode):
                    yield from [(path[len(top) + 1 :], source)] * (not view.untouched(name))
                elif before and not stat.S_ISDIR(before):
                    yield path[len(top) + 1 :], None


def _in_another_repository(review: Review, top: str, name: str) -> bool:
    folders = (folder for folder in lineage(os.path.dirname(f"/{name}")) if folder != "/")
    marked = any(review.left.mode(f"{top}{folder}/.git") for folder in folders)
    return marked or not index.safe_path(os.fsencode(name))


def _ignored_now(review: Review, top: str, names: set[str]) -> set[str]:
    """As `git add` would have passed over them inside, such as a cache that ignores itself."""
    folders = {f for name in names for f in lineage(os.path.dirname(f"/{name}"))}
    lists = (f"{folder}/.gitignore".lstrip("/") for folder in folders)
    rules = {
        name: review.left.read(f"{top}/{name}")
        for name in lists
        if stat.S_ISREG(review.left.mode(f"{top}/{name}"))
    }
    return ignore.matched(review.git, rules, b"", names, review.folder)


def _beside_the_branch(review: Review, own: Work, tip: str) -> Iterator[tuple[str, str]]:
    for change in review.files:
        quarantined = change.layer.kind == held.QUARANTINE
        if (
            quarantined
            or review.in_old_gitdir(change.path)
            or not within(change.path, own.repo.top or "")
        ):
            yield "not part of the working tree", change.path
    for work in review.work:
        for move in work.moves:
            on_it = move.ref == "HEAD" or move.ref.startswith("refs/heads/")
            if work is not own or not (on_it and move.new and _has(own, tip, move.new)):
                yield "other refs", f"{move.ref} in {work.repo.gitdir}"
        yield from (("stashes", message) for message in work.stashes.values())
    for each in leftovers.find(review):
        yield "what no apply can bring", f"{each.path}: {each.what}"


def _has(work: Work, tip: str, value: str) -> bool:
    return value.startswith(repos.SYMBOLIC) or work.host.descends(tip, value)
