"""Merges a review run's branches with the commits that the user has made meanwhile."""

from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.git import entries, preferences, repos
from stockade.git.entries import Entries, Merged
from stockade.git.repos import SYMBOLIC
from stockade.git.work import UNFINISHED, Move, Work


class Join:
    """Rewrites one repository's moves so that none undoes the user's. It only adds objects."""

    def __init__(self, work: Work, run: str) -> None:
        self.work, self.message = work, f"Merge run {run}\n"
        self.conflicts: list[str] = []  # the refs that stay as the host has them
        self.stopped_at: str | None = None  # the commit of a merge that the user has to finish
        gitdir = work.repo.gitdir
        for name, what in UNFINISHED.items():
            if tree.exists(f"{gitdir}/{name}") and work.conflicts():
                hint = "nothing was applied; finish or abort it, and apply again"
                raise StockadeError(f"your own {what} is in progress in {gitdir}", hint=hint)
        # Only objects that the host's git has checked take part.
        work.fetch()
        self._store = work.host.with_env(preferences.for_commits(work.git, work.repo))
        self._join()

    def _join(self) -> None:
        work = self.work
        moves = {move.ref: move for move in work.moves}
        for ref, _ in work.clashes({name for name in work.now if work.after[name]}):
            if moves.pop(ref, None):
                self.conflicts.append(ref)
        first, ours, theirs = map(repos.head_commit, (work.start, work.now, work.inside))
        switched = work.now.get("HEAD") != work.start.get("HEAD")
        if switched or ("HEAD" in moves and _branch(moves["HEAD"].new) in self.conflicts):
            moves.pop("HEAD", None)
        current = _branch(moves["HEAD"].new if "HEAD" in moves else work.now.get("HEAD"))
        # The files get the run's changes whichever branch the user is on, so its commits follow.
        follows = switched and current not in moves and theirs not in (first, ours)
        if follows and all(self._store.descends(each, first) for each in (ours, theirs)):
            moves[current] = Move(current, ours, theirs, True)
        for ref, move in list(moves.items()):
            if move.conflict:
                base = first if ref == current and follows else work.start.get(ref)
                new = self._merged(move, base, checked_out=ref == current)
                moves[ref] = move._replace(new=new, conflict=False)
        work.moves = [move for move in moves.values() if move.new != move.old]

    def _merged(self, move: Move, base: str | None, *, checked_out: bool) -> str | None:
        store, (ref, ours, theirs, _) = self._store, move
        if ours and theirs and (ref == "HEAD" or ref.startswith("refs/heads/")):
            forward = store.descends(theirs, base)
            if forward and store.descends(ours, theirs):
                return ours
            if store.descends(theirs, ours) and store.descends(ours, base):
                return theirs
            pair = ours, theirs
            # After an amend, git would find an older base than the one that both started from.
            if base and not (forward and store.descends(ours, base)):
                pair = entries.siblings(store, *(f"{c}^{{tree}}" for c in (base, ours, theirs)))
            merged = entries.merge_commits(store, *pair)
            if not merged.conflicts:
                return store.commit(merged.tree, (ours, theirs), self.message)
            if checked_out and self.work.repo.top:
                self.stopped_at = theirs
                return ours
        self.conflicts.append(ref)
        return ours

    def merge_entries(
        self, base: Entries, ours: Entries, theirs: Entries
    ) -> tuple[Entries, Merged]:
        store = self._store.with_env(preferences.PARTIAL_TREES)
        trees = (entries.write_tree(store, s, self.work.scratch) for s in (base, ours, theirs))
        merged = entries.merge_commits(store, *entries.siblings(store, *trees))
        return entries.of_tree(store, merged.tree), merged


def _branch(head: str | None) -> str:
    """The ref that a commit on this HEAD would move."""
    return head.removeprefix(SYMBOLIC) if head and head.startswith(SYMBOLIC) else "HEAD"
