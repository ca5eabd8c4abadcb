"""Compares the project's tools outside and inside.

A project's files choose what `node` runs, and a sandbox may have written them. So "outside" is a
sandbox too: it sees the real home and variables, can write nothing and can open no socket.
"""

import errno
import inspect
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator

from stockade.diagnose.verify import versions
from stockade.diagnose.verify.model import Evidence
from stockade.errors import StockadeError
from stockade.fs.files import read_regular
from stockade.fs.paths import lineage
from stockade.host.facts import HostFacts
from stockade.linux import kernel
from stockade.plan import own
from stockade.plan.tools import TOOLCHAINS
from stockade.policy import document
from stockade.policy.model import Gateway, Guard, Kind, Origin, PathRule, Policy, Setting
from stockade.run.session import Request, Run

_ORIGIN = Origin("verify's view of the tools outside")
_LOCKS = ("filesystem.read", "env.pass", "home", "seccomp")  # which that view would go beyond
_VERSION = re.compile(r"[0-9]{1,4}(?:\.[0-9]{1,4}){1,3}")
# One half of a pair of datagram sockets can send to any other. Of Unix sockets, raw ones are such.
_DATAGRAMS = Guard("socketpair", errno.EACCES, ((1, "==", 0xE, 2),))


def compare(policy: Policy, host: HostFacts, tell: Callable[..., None]) -> Iterator[Evidence]:
    questions = _questions(host) if policy.workspace.value != "none" else []
    if not questions:
        return
    if lock := next((name for name in _LOCKS if name in policy.managed.locks), None):
        tell(f"the tools are not compared, as {policy.managed.locks[lock]} locks {lock}")
        return
    quiet = _without_effects(policy)
    outside, inside = (_ask(each, host, questions) for each in (_as_outside(quiet, host), quiet))
    for question, (_, expected), (path, seen) in zip(questions, outside, inside, strict=True):
        name = question.split()[0]
        usual = shutil.which(name) or ""
        if not expected:
            tell(f"'{question}' fails outside with no network and no writes, so it is not compared")
            continue
        seen = seen or ("fails" if path else "missing")
        if path and path != usual:
            expected, seen = f"{expected} ({usual})", f"{seen} ({path[:200]})"
        yield Evidence("tool", name, expected, {"command": seen})


def _questions(host: HostFacts) -> list[str]:
    data = document.parse(read_regular(TOOLCHAINS, document.MAX_BYTES), TOOLCHAINS, host.state)
    folders = (host.places.workspace, host.places.start)
    found = []
    for entry in (item.fields() for item in data.fields()["compared"].items()):
        signs = (f"{folder}/{item.text()}" for item in entry["with"].items() for folder in folders)
        if any(map(os.path.lexists, signs)):
            found += [item.text() for item in entry["ask"].items()]
    return [question for question in dict.fromkeys(found) if shutil.which(question.split()[0])]


def _without_effects(policy: Policy) -> Policy:
    """It reaches no host, reads no credential and writes only to the private home."""
    secrets = [name for each in policy.gateway.credentials for name in each.kept_out]
    return policy._replace(
        workspace=policy.workspace._replace(value="read-only"),
        paths=tuple(
            rule._replace(kind=Kind.READ) if rule.kind is Kind.WRITE else rule
            for rule in policy.paths
            if rule.kind not in (Kind.SOCKETS, Kind.DEVICES, Kind.TRIPWIRE)
        ),
        allow=(),
        deny=(),
        gateway=Gateway(),
        agents=(),
        env_deny=(*policy.env_deny, *(Setting(name, _ORIGIN) for name in secrets)),
    )


def _as_outside(policy: Policy, host: HostFacts) -> Policy:
    """The policy's denials and the built-in secrets stay hidden."""
    home, calls = host.places.home, policy.seccomp.value
    shown = [f"{home}/{name}" for name in os.listdir(home)] if os.path.isdir(home) else []
    for folder in list(lineage(host.places.workspace))[1:]:
        names = os.listdir(folder) if os.access(folder, os.R_OK) else ()
        shown += filter(os.path.isfile, (os.path.join(folder, name) for name in names))
    shown += (os.path.dirname(folder) for folder in os.get_exec_path() if os.path.isabs(folder))
    calls = calls._replace(refuse=(*calls.refuse, "socket"), guards=(*calls.guards, _DATAGRAMS))
    allowed = tuple(name for name in calls.allow if name != "socket")
    guards = tuple(guard for guard in calls.guards if guard.call != "socket")
    return policy._replace(
        home=Setting("temporary", _ORIGIN),
        seccomp=Setting(calls._replace(allow=allowed, guards=guards), _ORIGIN),
        paths=(*policy.paths, *(PathRule(Kind.TOOL, path, (), _ORIGIN) for path in shown)),
        env_pass=(Setting("*", _ORIGIN),),
        env_templates={},
        generated={},
    )


def _ask(policy: Policy, host: HostFacts, questions: list[str]) -> list[tuple[str, str]]:
    """Each tool's path and version. Nothing else that it said leaves here."""
    argv = [own.interpreter(), "-IS", "-c", inspect.getsource(versions), *questions]
    with open(kernel.memfd_create("versions"), "w+b", 0) as file, open(os.devnull, "r+b") as null:
        streams = {0: null.fileno(), 1: file.fileno(), 2: null.fileno()}
        run = Run(Request(policy, argv, streams=streams, finds_downloads=False, probing=True), host)
        try:
            status = run.execute(lambda _: None).status
        finally:
            run.forget()
        file.seek(0)
        text = file.read(1024 * 1024)
    try:
        answers = [(str(path), _VERSION.search(said)) for path, said in json.loads(text)]
    except (ValueError, TypeError, RecursionError):
        answers = []
    if len(answers) != len(questions):
        raise StockadeError(
            f"asking the tools for their versions ended with status {status}, and no answer",
            hint="the policy's limits and system calls must let Python start threads and children",
        )
    return [(path, found[0] if found else "") for path, found in answers]
