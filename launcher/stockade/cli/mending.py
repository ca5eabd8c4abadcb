"""What `run` says of things that the boundary kept from the command, other than connections."""

import os
import re
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from stockade.cli import flags, layout
from stockade.errors import StockadeError
from stockade.run.session import Run
from stockade.state.events import Allow, Hint, Publish
from stockade.state.folder import State
from stockade.typed import Any

_SHOWN = 5
_MAX_LINE = 300
_SIGNALLED = 128


def advise(
    run: Run, status: int, hints: Sequence[Hint], said: Sequence[str], tell: Callable[..., None]
) -> bool:
    """`said` is what was printed during the run. Returns whether there is a likely cause."""
    later = [each for each in run.incidents() if isinstance(each, Publish | Allow)]
    mended = {str(e.inside) if isinstance(e, Publish) else e.value for e in later}
    mended |= {f"localhost:{each.value}" for each in hints if each.kind == "listening"}
    causes = []
    for each in hints:
        if (f"localhost:{each.value}" if each.kind == "called" else each.value) in mended:
            continue
        if each.kind == "hidden" and not status:
            continue  # a search of the project opens it too
        causes += [each] * (each.kind != "listening")
        if not any(text.startswith(each.cause) for text in said):
            goal = "to give it made-up values" if each.kind == "hidden" else "to open the port"
            advice = f"{goal}: {each.hint}" if each.hint.startswith("--") else each.hint
            tell(f"{each.cause}; {advice}")
    lines = []
    if 0 < status < _SIGNALLED and not run.plan.policy.agent_for(run.request.argv[0]):
        from stockade.diagnose import failure

        with suppress(StockadeError, OSError):  # a hint must not replace the command's status
            lines = failure.likely(run.plan, run.request.argv, status)[:_SHOWN]
    if lines:
        tell("the command failed, and names what it cannot use", *map(layout.cited, lines))
    return bool(lines or causes)


def offer_learn(
    run: Run, status: int, given: dict[str, Any], state: State, tell: Callable[..., None]
) -> None:
    """Tests fail all day. So only to someone who typed the command, and once a day for each."""
    typed = os.isatty(2) and os.getpgrp() == os.getpid()  # a script does not make it a job
    argv = run.request.argv
    if not typed or not 0 < status < _SIGNALLED or run.plan.policy.agent_for(argv[0]):
        return
    with suppress(OSError):
        key = ("learn", run.plan.workspace, tuple(argv), time.localtime()[:3])
        if state.cached(key, lambda: run.record.id) == run.record.id:
            tell(f"if the sandbox is the cause, this finds what it lacked: {_learn_line(given)}")


def _learn_line(given: dict[str, Any]) -> str:
    words = ["stockade", "learn"]
    for option in flags.POLICY:
        name, value = option.names.split()[0], given[option.dest]
        for each in value if option.multiple else [value] * bool(value):
            words += [name, each] if option.metavar else [name]
    command = given["words"] or ("-c", given["c"])
    words += [*["--"] * (bool(given["words"]) and command[0].startswith("-")), *command]
    line = shlex.join(words)
    # The shell may have filled in a secret, which the user never meant to see on the screen.
    secrets = (v for n, v in os.environ.items() if re.search("(?i)token|secret|pass|key", n))
    if len(line) > _MAX_LINE or not line.isprintable() or any(s[7:] and s in line for s in secrets):
        return "the same line, with 'stockade learn' in place of 'stockade run'"
    return line
