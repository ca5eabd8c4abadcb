"""After a command has failed: the grants that it probably lacked, as far as its words show them.

Nothing is traced, and nothing that the command printed is read.
"""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress

from stockade.diagnose.learn import propose
from stockade.diagnose.learn.trace import Attempt
from stockade.fs.links import resolve
from stockade.fs.paths import enclosing, within
from stockade.plan.access import Access
from stockade.plan.devices import STANDARD
from stockade.plan.model import Plan

_MAX_WORDS, _MAX_LINE = 200, 8192
_SHELLS = ("sh", "bash", "dash", "zsh")
_KERNELS = ("/proc", "/dev/pts", "/dev/shm", "/dev/ptmx")
_FLAGS = {"filesystem.read": "--read", "filesystem.write": "--write"}
_SHELL_SETS = re.compile(r"_|OLDPWD|SHLVL|PS\d|IFS")


def likely(plan: Plan, argv: Sequence[str], status: int) -> list[str]:
    script = _script(argv)
    words = [*_shell_words(script)] if script else list(argv[1:])
    lines = [*_paths(plan, words[:_MAX_WORDS]), *_variables(plan, script)]
    if script and status == 127:
        lines += _programs(plan, words[:_MAX_WORDS])
    return list(dict.fromkeys(lines))


def _script(argv: Sequence[str]) -> str:
    if os.path.basename(argv[0]) in _SHELLS and argv[1:2] in (["-c"], ("-c",)):
        return next((word for word in argv[2:] if word != "--"), "")[:_MAX_LINE]
    return ""


def _shell_words(script: str) -> Iterator[str]:
    reader = shlex.shlex(script, posix=True, punctuation_chars=True)
    reader.whitespace_split = True
    with suppress(ValueError):  # an open quote, as in a here-document
        for word in reader:
            yield os.path.expanduser(re.sub(r"^\$(HOME|\{HOME\})/", "~/", word))


def _paths(plan: Plan, words: list[str]) -> Iterator[str]:
    attempts = []
    for before, word in zip(["", *words], words, strict=False):
        name = word.partition("=")[2] if re.match(r"--?[\w-]+=", word) else word
        path = os.path.join(plan.start, name)
        if path.startswith(("/dev/std", "/dev/fd/", "/proc/")):
            continue  # they would lead to the launcher's own files
        writes = before in (">", ">>")
        there = os.path.lexists(os.path.dirname(path) if writes else path)
        if name and there and not _has_its_own(plan, resolve(path).path):
            attempts.append(Attempt("create" if writes else "read", path))
    for key, path, reason in propose.propose(plan, attempts, ()) if attempts else ():
        access = plan.rules.verdict(resolve(path).path).access
        state = "read-only inside" if access.visible else "not visible inside"
        if key in _FLAGS:
            yield f"{path} is {state}; to grant it: {_FLAGS[key]} {shlex.quote(path)}"
        elif key:
            yield f"{path} is {state}; to grant it, list it under {key}"
        elif not reason.startswith("denied"):  # the user asked for that
            yield f"{path} is {state} ({reason})"


def _has_its_own(plan: Plan, path: str) -> bool:
    """Is something of that name there inside, though it is not the host's?"""
    access = plan.rules.verdict(path).access
    if path in STANDARD or enclosing(path, _KERNELS):
        return True
    if access not in (Access.ABSENT, Access.PRIVATE):
        return False
    kept = within(path, plan.home) and plan.home_store
    if kept and os.path.lexists(kept + path.removeprefix(plan.home)):
        return True
    return any(within(mount.target, path) for mount in plan.mounts)


def _variables(plan: Plan, script: str) -> Iterator[str]:
    for name in re.findall(r"\$\{?([A-Za-z_]\w*)", script):
        own = _SHELL_SETS.fullmatch(name) or re.search(rf"\b{name}=", script)
        if name in os.environ and not own and plan.environment.decide(name).verdict == "absent":
            advice = plan.policy.managed.forbids("env.pass") or f"to pass it: --env {name}"
            yield f"${name} is not set inside; {advice}"


def _programs(plan: Plan, words: list[str]) -> Iterator[str]:
    import shutil

    for before, word in zip([";", *words], words, strict=False):
        if before in (";", "&&", "||", "|", "(") and "/" not in word and (at := shutil.which(word)):
            path = os.path.realpath(at)
            if not plan.rules.verdict(path).access.visible:
                yield f"{word} is {path}, which is not visible inside"
