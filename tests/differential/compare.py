"""Plays a sequence in two ways, and describes the first difference."""

import json
from pathlib import Path

from differential import player
from differential.scenes import GRANTS, stage
from support.box import ok

_PLAYER = ("python3", "-IS", "-c", Path(player.__file__).read_text())
# What the host's git would run or be led to. None of it may change before `apply --protected`.
_GUARDED = (
    "file .git/hooks/",
    "config .: core.hookspath",
    "config .: remote.",
    "config .: filter.",
)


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
    named = player.SINGLE_FILE in inside["said"]
    return bare["replaced"] and named and inside["status"] != 0 and not inside["changed"]


def _guarded(facts):
    return [fact for fact in facts if fact.startswith(_GUARDED)]


def inside(box, scene, commands):
    """Empty if the sandbox makes no difference, once what it held has been applied."""
    stage(box, scene)
    before = _on_host(box)
    run = box.run(*GRANTS, "--write", box.outside, *_PLAYER, *commands)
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
        if not _refused_whole(bare[number], steps[number]):
            return _step_report(scene, bare, steps, number) + f"\n{run.stderr}"
        steps[number] |= {"command": f"false  # refused: {commands[number]}", "status": 1}
    if unlike := _unlike(bare_end, end):
        said = f"{run.stderr}apply gave {applied.returncode}: {applied.stdout}{applied.stderr}"
        played = [step["command"] for step in steps]
        return _report(scene, played, f"the host differs:\n{unlike}\n{said}")
    return ""


def beside(box, scene, commands):
    """Empty if an idle sandbox makes no difference to the host's git. Nothing is applied."""
    stage(box, scene)
    idle = box.spawn("echo ready; cat")
    steps = _on_host(box, commands)
    said = idle.communicate()[1]
    end = _on_host(box)
    if idle.returncode:
        return _report(scene, commands, f"the idle run gave {idle.returncode}: {said}")
    bare, bare_end = _bare(box, scene, commands)
    if (number := _first_difference(bare, steps)) is not None:
        return _step_report(scene, bare, steps, number) + f"\n{said}"
    unlike = _unlike(bare_end, end)
    return unlike and _report(scene, commands, f"the host differs:\n{unlike}\n{said}")
