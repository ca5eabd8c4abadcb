"""A run's changes in the order and the form in which a person reads them."""

import os
import stat
from collections.abc import Iterator, Sequence

from stockade import hashing
from stockade.fs import tree
from stockade.fs.paths import enclosing, within
from stockade.git import entries, lfs, patch
from stockade.git.patch import Patch, Side
from stockade.typed import NamedTuple
from stockade.workspace import originals
from stockade.workspace.review import changes, renames
from stockade.workspace.review.changes import Change
from stockade.workspace.review.held_changes import HeldChanges

_MAX_SHOWN_BYTES = 16 * 1024 * 1024


class Shown(NamedTuple):
    """One file's change."""

    change: Change
    renamed_from: Change | None


class Folded(NamedTuple):
    """The ignored changes in one folder."""

    folder: str
    files: int
    size: int


def arrange(
    run: HeldChanges, paths: Sequence[str], *, everything: bool
) -> tuple[list[Shown], list[Folded]]:
    """An ignored file is shown too if one of the paths leads into its folder."""
    files, review, ignored = run.changes(paths), run.review, run.ignored
    tops = {repo.top for repo in review.repos} | {run.record.workspace}
    shown, folded = list[Change](), dict[str, list[Change]]()
    for change in files:
        folder = ignored.get(change.path)
        asked = (
            folder
            and (path := enclosing(change.path, paths))
            and within(path, folder)
            and path not in tops
        )
        (folded.setdefault(folder, []) if folder and not (everything or asked) else shown).append(
            change
        )
    # Such as a new .venv, which ignores itself. That hides nothing, but it is no source.
    new = {
        change.path for change in review.files if stat.S_ISDIR(change.new) and not change.original
    }
    caches = {folder for folder in new if review.left.mode(f"{folder}/.gitignore")}
    shown.sort(key=lambda c: (c.path in ignored, bool(caches and enclosing(c.path, caches))))
    # A protected file never shows as a mere rename.
    pairs = renames.find([change for change in shown if not review.protected(change)])
    paired = {change.path for change in pairs.values()}
    return (
        [Shown(change, pairs.get(change.path)) for change in shown if change.path not in paired],
        [
            Folded(folder, len(group), sum(changes.size(c.kept, c.new) for c in group))
            for folder, group in sorted(folded.items())
        ],
    )


def name_in(path: str, workspace: str) -> str:
    name = path.removeprefix(f"{workspace}/")
    return os.path.relpath(path, workspace) if name == path else name


def patch_of(shown: Shown, workspace: str, *, binary: bool) -> Patch | None:
    """None if `binary` asks for a whole patch, and the original is not known."""
    new, old = shown.change, shown.renamed_from or shown.change
    names = name_in(old.path, workspace), name_in(new.path, workspace)
    content = b""
    try:
        sizes = old.layer.before.get(old.name, [0, 0])[1], changes.size(new.kept, new.new)
        if not binary and max(sizes) > _MAX_SHOWN_BYTES:
            return _note(names, "Too large to show")._replace(unshown="too large to show")
        content = tree.content(new.kept, new.new)
    except (FileNotFoundError, NotADirectoryError):
        return None if binary else _note(names, "The run has just removed it")
    if (original := originals.read(old.layer, old.name)) is not None:
        before = Side(names[0], patch.git_mode(old.original), original)
        return patch.between(
            before, Side(names[1], patch.git_mode(new.new), content), binary=binary
        )
    where = f"\nThe run's version is {new.kept}" * bool(new.new)
    return (
        None
        if binary
        else _note(names, f"Changed on the host too, and its original is not known{where}")
    )


def _note(names: tuple[str, str], text: str) -> Patch:
    return Patch(os.fsencode(f"{patch.heading(*names)}{text}\n"))


def staged_unseen(run: HeldChanges) -> Iterator[tuple[str, str]]:
    """The paths whose staged or committed content is not the file's, which the diff shows."""
    for work in run.review.work:
        staged = work.staged
        for how, table in (("staged", staged.uncommitted), ("committed", staged.newly_committed)):
            for name, entry in sorted(table.items()):
                if entry and not (entry.startswith(entries.GITLINK) or entries.is_unmerged(entry)):
                    content = run.review.left.content(path := f"{work.repo.top}/{name}")
                    blobs = (work.host.object_id(b"blob", each) for each in _as_stored(content))
                    if entries.object_of(entry) not in blobs:
                        yield how, path


def _as_stored(content: bytes | None) -> Iterator[bytes]:
    """As it is, and as git's line endings or Git LFS would change it."""
    if content is not None:
        yield from (content, content.replace(b"\r\n", b"\n"))
        yield lfs.pointer(hashing.digest(content).hex(), len(content))
