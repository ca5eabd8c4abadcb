"""The text of `diff`: a summary, and then each file's patch."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence

from stockade.cli import closing, output, reviewing
from stockade.errors import StockadeError
from stockade.git import index
from stockade.git.patch import Patch
from stockade.messages import is_printable, printable, say
from stockade.workspace.review import reading
from stockade.workspace.review.held_changes import HeldChanges
from stockade.workspace.review.reading import Shown

_COLOURS = {"+": "32", "-": "31", "@": "36", "diff ": "1"}
_COLOURED = re.compile(r"(?m)^([-+@]|diff ).*")


def for_reading(
    run: HeldChanges, paths: Sequence[str], *, everything: bool, stat: bool
) -> list[bytes]:
    workspace = run.record.workspace
    shown, folded = reading.arrange(run, paths, everything=everything)
    patches = [reading.patch_of(each, workspace, binary=False) or Patch(b"") for each in shown]
    git = reviewing.describe_git(run.review)
    counted = sum(change.path not in run.ignored for change in run.changes(paths))
    amounts = closing.amounts(counted, len(git["commits"]))
    lines = [f"Run {run.record.id} {'is live, and so far ' * run.live}holds {amounts}."]
    rows = [_row(each, found, run) for each, found in zip(shown, patches, strict=True)]
    for how, path in reading.staged_unseen(run) if not paths else ():
        rows.append((how, reading.name_in(path, workspace), "", "not as the file has it"))
    for each in git["commits"]:
        note = f"PROTECTED: {', '.join(each['protected'])}" if each["protected"] else ""
        rows.append(("commit", f"{each['id'][:12]} {each['subject']}", "", note))
    for each in git["refs"]:
        value = each["new"] or "deleted"
        value = value.removeprefix("ref: ") if " " in value else value[:12]
        rows.append(("ref", f"{each['ref']} -> {value}", "", "CONFLICT" * each["conflict"]))
    for folder, files, size in folded:
        amount = f"{closing.counted(files, 'file')}, {_size(size)}"
        rows.append(("ignored", f"{reading.name_in(folder, workspace)}/", amount, ""))
    lines += output.table_lines(rows, "  ")
    if folded:
        lines.append("Ignored files are still the agent's code, and apply brings them too.")
        lines.append("To see them, add --all. To leave them out: stockade apply --skip-ignored")
    if run.leftovers:
        lines += (
            "These cannot be applied:",
            *(f"  {printable(x)}" for x in reviewing.leftovers(run)),
        )
    summary = "".join(f"{line}\n" for line in (*lines, ""))
    texts = () if stat else (found.text for found in patches)
    return [summary.encode(sys.stdout.encoding, "backslashreplace"), *_escaped(texts)]


def _size(size: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if size < 1000:
            return f"{size:.0f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"


def _row(shown: Shown, found: Patch, run: HeldChanges) -> tuple[str, str, str, str]:
    new = reviewing.describe(shown.change, run)
    old = reviewing.describe(shown.renamed_from, run) if shown.renamed_from else new
    notes = [new["type"]] if new["type"] != "file" else []
    if old["old_mode"] and new["new_mode"] and old["old_mode"] != new["new_mode"]:
        notes.append(f"mode {old['old_mode']} -> {new['new_mode']}")
    notes += (flag.upper() for flag in ("protected", "conflict") if old[flag] or new[flag])
    notes += ["ignored"] * new["ignored"] + ["original not known"] * (not old["original_known"])
    notes += filter(None, [found.unshown])
    lines = f"+{found.added} -{found.removed}" if found.added or found.removed else ""
    if shown.renamed_from:
        return "renamed", f"{old['path']} -> {new['path']}", lines, ", ".join(notes)
    return new["change"], new["path"], lines, ", ".join(notes)


def _escaped(texts: Iterable[bytes]) -> Iterator[bytes]:
    coloured = sys.stdout.isatty() and "NO_COLOR" not in os.environ
    for text in map(os.fsdecode, texts):
        if not is_printable(text.replace("\n", "").replace("\t", "")):
            text = re.sub(r"[^\n\t]+", lambda found: printable(found[0]), text)
        if coloured:
            text = _COLOURED.sub(lambda line: f"\x1b[{_COLOURS[line[1]]}m{line[0]}\x1b[0m", text)
        yield text.encode(sys.stdout.encoding, "backslashreplace")


def for_git_apply(run: HeldChanges, paths: Sequence[str], *, protected: bool) -> list[bytes]:
    workspace, files = run.record.workspace, run.changes(paths)
    allowed = [change for change in files if protected or not run.review.protected(change)]
    names = {change.path: reading.name_in(change.path, workspace) for change in allowed}
    # For one such name, git would refuse the whole patch.
    chosen = [change for change in allowed if index.safe_path(os.fsencode(names[change.path]))]
    patches = {c.path: reading.patch_of(Shown(c, None), workspace, binary=True) for c in chosen}
    if unknown := [names[path] for path, found in patches.items() if found is None]:
        raise StockadeError(
            "no patch was made: these have changed meanwhile, and their originals are not known",
            hint="\n".join(
                [*map(printable, unknown), "name the other paths, or see: stockade diff"]
            ),
        )
    if left_out := len(files) - len(allowed):
        say(f"left out {closing.counted(left_out, 'protected path')}; --protected includes them")
    if left_out := len(allowed) - len(chosen):
        amount = closing.counted(left_out, "path")
        say(f"left out {amount} in .git or outside the workspace, which only stockade apply brings")
    reviewing.about_leftovers(run)
    texts = [found.text for found in patches.values() if found]
    return list(_escaped(texts)) if sys.stdout.isatty() else texts
