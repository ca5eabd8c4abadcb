"""Plays a sequence in two ways, and describes the first difference."""

import json
import shlex
from pathlib import Path

from differential import player
from differential.scenes import GRANTS, stage
from support.box import ok
from support.reviews import use_layer

_PLAYER = ("python3", "-IS", "-c", Path(player.__file__).read_text())
# What the host's git would run or be led to. None of it may change before `apply --protected`.
_GUARDED = (
    "file .git/hooks/",
    "config .: core.hookspath",
    "config .: remote.",
    "config .: filter.",
)
_REMOVALS = ("git worktree remove trees/old", "git submodule deinit -f lib")


def _on_host(box, commands=()):
    """What each command did or, with none, the whole state."""
    return json.loads(ok(box.host(*_PLAYER, *commands)))


def _bare(box, scene, commands):
    stage(box, scene)
    return _on_host(box, commands), _on_host(box)


def _unlike(bare, other):
    lines = [f"  bare only: {fact}" for fact in bare if fact not in other]
    return "\n".join(lines[:12] + [f"  here only: {f}" for f in other if f not in bare][:12])


def _report(scene, commands, what):
    return "\n".join((f"In the scene {scene}, after", *(f"  $ {line}" for line in commands), what))


def _first_difference(bare, other):
    pairs = enumerate(zip(bare, other, strict=True))
    return next(
        (n for n, (a, b) in pairs if (a["status"], a["view"]) != (b["status"], b["view"])), None
    )


def _step_report(scene, bare, other, number):
    a, b = bare[number], other[number]
    said = f"bare gave {a['status']}: {a['said']}\nhere gave {b['status']}: {b['said']}"
    commands = [step["command"] for step in other[: number + 1]]
    return _report(scene, commands, f"{said}\n{_unlike(a['view'], b['view'])}")


def _refused_whole(bare, inside):
    """Git cannot replace a single protected file. It must then name it, fail and change nothing."""
    replaced = bare["replaced"] and player.SINGLE_FILE in inside["said"]
    pinned = inside["command"] in _REMOVALS and "/.git is protected" in inside["said"]
    return (replaced or pinned) and inside["status"] != 0 and not inside["changed"]


class KnownDifferenceError(Exception):
    """A step meets a row of "Remaining differences" in docs/workspace.md."""

    def __init__(self, row, number):
        super().__init__(row)
        self.number = number


def _raise_if_known(scene, bare, other, number, *, inside):
    step = other[number]
    command, facts = step["command"], set(bare[number]["view"]) ^ set(step["view"])
    previous = other[number - 1]["command"] if number else ""
    single = all(player.SINGLE_FILE in fact for fact in facts)
    rows = {
        "two resets or restores in a row": single
        and (command, previous.split()[:2])
        in (("git reset --hard", ["git", "reset"]), ("git restore .", ["git", "restore"])),
        "a restore on the host does not delete": not inside
        and single
        and command == "git restore --source plain .",
        "an untracked single file stays": inside
        and command in ("git stash -u", "git clean -fd")
        and step["status"] == bare[number]["status"]
        and all(player.SINGLE_FILE in fact or "stash" in fact for fact in facts),
        "a protected folder that was absent": inside
        and facts
        and all("/.claude/" in fact for fact in facts)
        and (scene == "no-settings" or all(fact.startswith("file ./trees/n") for fact in facts)),
    }
    for row in filter(rows.get, rows):
        raise KnownDifferenceError(row, number)


def _guarded(facts):
    return [fact for fact in facts if fact.startswith(_GUARDED)]


def _layer(box, kind):
    """The options of a review on that kind of layer, or none."""
    box.env["PATH"] = "/usr/bin:/bin"
    return ("--review",) if kind and use_layer(box, kind) else ()


def inside(box, scene, commands, kind=None, options=()):
    """Empty if the sandbox makes no difference, once what it held has been applied."""
    stage(box, scene)
    before = _on_host(box)
    options = (*_layer(box, kind), *GRANTS, "--write", box.outside, *options)
    run = box.run(*options, *_PLAYER, *commands)
    if run.returncode:
        return _report(scene, commands, f"the run gave {run.returncode}: {run.stderr}")
    if changed := _unlike(_guarded(before), _guarded(_on_host(box))):
        return _report(scene, commands, f"the host changed unasked:\n{changed}")
    applied = box.stockade("apply", "--protected")
    steps, end = json.loads(run.stdout), _on_host(box)
    while True:
        bare, bare_end = _bare(box, scene, [step["command"] for step in steps])
        if (number := _first_difference(bare, steps)) is None:
            break
        if kind or not _refused_whole(bare[number], steps[number]):
            if not kind:
                _raise_if_known(scene, bare, steps, number, inside=True)
            return _step_report(scene, bare, steps, number) + f"\n{run.stderr}"
        steps[number] |= {"command": f"false  # refused: {commands[number]}", "status": 1}
    if kind and " in progress; " in applied.stderr:  # it cannot arrive, and was named
        bare_end = [fact for fact in bare_end if not fact.startswith("stopped ")]
    if unlike := _unlike(bare_end, end):
        said = f"{run.stderr}apply gave {applied.returncode}: {applied.stdout}{applied.stderr}"
        played = [step["command"] for step in steps]
        return _report(scene, played, f"the host differs:\n{unlike}\n{said}")
    return ""


def protecting(box, scene, commands):
    """Under the user's own `protect` git refuses nothing for itself, so Stockade has to."""
    profile = box.profile(f"filesystem: {{protect: ['{box.project}/{player.SINGLE_FILE}']}}")
    return inside(box, scene, commands, options=profile)


def beside(box, scene, commands):
    """Empty if an idle sandbox makes no difference to the host's git. Nothing is applied."""
    stage(box, scene)
    idle = box.spawn("echo ready; cat", *_layer(box, None))
    steps = _on_host(box, commands)
    said = idle.communicate()[1]
    end = _on_host(box)
    if idle.returncode:
        return _report(scene, commands, f"the idle run gave {idle.returncode}: {said}")
    bare, bare_end = _bare(box, scene, commands)
    if (number := _first_difference(bare, steps)) is not None:
        _raise_if_known(scene, bare, steps, number, inside=False)
        return _step_report(scene, bare, steps, number) + f"\n{said}"
    unlike = _unlike(bare_end, end)
    return unlike and _report(scene, commands, f"the host differs:\n{unlike}\n{said}")


def _lines(box):
    """Each line of each file, and of each blob that a ref, a stash or the index has."""
    found = ok(box.host("grep", "-rh", "--exclude-dir=.git", "", ".", errors="replace"))
    history = """
        git log -p -m --all $(git stash list --format=%H)
        git ls-files -s | cut -d ' ' -f 2 | git cat-file --batch
    """
    stored = ok(box.host("sh", "-c", history, errors="replace"))
    return set(found.splitlines()), {line.lstrip("+ ") for line in stored.splitlines()}


def meanwhile(box, scene, commands, kind, edits):
    """Empty if applying a review loses none of the lines that the user has written beside it."""
    stage(box, scene)
    play = shlex.join(_PLAYER)
    halves = (shlex.join(each) for each in (commands[:6], commands[6:]))
    script = f"{play} {next(halves)} >/dev/null; echo ready; read x; {play} {next(halves)}"
    run = box.spawn(script, *_layer(box, kind), *map(str, GRANTS), "--write", box.outside)
    _on_host(box, edits[: len(edits) // 2])
    said = run.communicate("\n")[1]
    if run.returncode:
        return _report(scene, commands, f"the run gave {run.returncode}: {said}")
    _on_host(box, edits[len(edits) // 2 :])
    files, stored = ({line for line in each if line.startswith("user-")} for each in _lines(box))
    assert files
    for flags in ((), ("--merge",), ("--merge", "--protected"), ("--protected",)):
        done = box.stockade("apply", *flags)
        now = _lines(box)
        lost = (files - now[0]) | (stored - now[1])
        if lost or (done.returncode > 1 and "is in progress" not in done.stderr):
            what = f"apply {flags} gave {done.returncode} and lost {lost}: {done.stderr}"
            return _report(scene, [*commands, "# and on the host:", *edits], what)
    return ""
