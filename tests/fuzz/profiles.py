"""Profiles, the small languages inside them, and other tools' settings."""

import json
import os
import tomllib
from contextlib import contextmanager
from types import SimpleNamespace

import yaml

from fuzz import attempt, target
from fuzz.protocols import glob
from stockade.errors import StockadeError
from stockade.host import upstream_proxy, user_config
from stockade.host.setup import formats, settings
from stockade.host.setup.variables import Variables
from stockade.policy import document, hosts, importers, syscalls, values
from stockade.policy.document import Node
from stockade.policy.model import Kind, Managed, Origin, Places
from stockade.policy.patterns import Patterns, matcher
from stockade.policy.schema import KEYS, Draft

UNCACHED = SimpleNamespace(cached=lambda _, compute: compute())
PLACES = Places("/absent/project", "/absent/project", "/absent/home", "/absent/config", "")


def as_json(**fields):
    return json.dumps(fields).encode()


def explained(read, *arguments, **options):
    """None for a refusal, which has to say where the fault is and what to do."""
    try:
        return read(*arguments, **options)
    except StockadeError as error:
        assert str(error).startswith("/absent/") and error.hint
        return None


def _node(text):
    return Node(text, Origin("/absent/p.yaml", 1), "key")


def _parsed(data, name="p.yaml"):
    return explained(document.parse, data, f"/absent/{name}", UNCACHED)


def _applied(node):
    """Without the files that it names, so that no input has anything on this machine read."""
    draft = Draft(PLACES.home)
    draft.apply(node.fields(KEYS), PLACES.workspace, Node.text)
    return draft


def _same(ours, theirs):
    if isinstance(ours, dict):
        return list(ours) == list(theirs) and all(map(_same, ours.values(), theirs.values()))
    if isinstance(ours, list):
        return len(ours) == len(theirs) and all(map(_same, ours, theirs))
    return ours == theirs or (ours is None and theirs.lower() in ("", "null"))


@target(
    b"a: &x [b, {c: 'd'}]\ne:\n  - *x\n  - |\n    f\n? g\n: \"\\u00e9\" # h\n",
    b"%YAML 1.1\n%TAG !a! tag:a%41\n---\n- &a [a, a]\n- &b [*a, *a]\n- [*b, null]\n...\n",
    "a: b".encode("utf-16"),
)
def yaml_document(data):
    if node := _parsed(data):
        ours = document.as_data(node.value)
        theirs = attempt(lambda: [*yaml.load_all(data, yaml.CBaseLoader)], refusal=yaml.YAMLError)
        assert not theirs or len(theirs) > 1 or _same(ours, theirs[0])
    return node


@target(
    as_json(
        version=1,
        workspace="review",
        home="shared:a",
        filesystem={"read": ["~/a", "${UNSET?}"], "deny": "**/*.pem", "devices": ["gpu"]},
        env={"pass": ["A_*"], "set": {"A": "$${b}"}, "deny": "B"},
        limits={"time": "1h30m", "memory": "4G", "processes": 9, "tmp": "1.5 GiB"},
    ),
    as_json(
        network={
            "allow": ["*.a.test:*", {"host": "a.test", "methods": ["GET"], "paths": ["/a/**"]}],
            "deny": "192.0.2.0/24",
            "trusted": "https://b.test",
            "registries": ["pip"],
            "forward": [1],
            "publish": 2,
            "ca": "a.pem",
            "inspect": "all",
            "ask_timeout": 9,
        }
    ),
    as_json(
        credentials=[
            {"name": "A", "hosts": "a.test", "from": {"command": ["a"], "ttl": 9, "field": "a.0"}},
            {"name": "B", "hosts": ["b.test"], "from": {"file": "b"}, "file": "c", "template": "d"},
        ],
        git=[{"remote": "https://me@a.test/a.git", "push": ["a/*"], "hold": True}],
    ),
)
def profile(data):
    return (node := _parsed(data)) and explained(_applied, node)


@target(
    as_json(
        allow=["read"],
        refuse="write",
        guards={"a": [{"calls": ["clone"], "errno": "EPERM", "when": ["arg0 & 0x1 == 1"]}]},
        lift=[],
    )
)
def seccomp_policy(data):
    @contextmanager
    def opened(path, asker):
        if asker.name != "key":
            raise asker.error("there is one file", "extend nothing")
        yield document.parse(data, path, UNCACHED)

    sources = SimpleNamespace(locate=lambda *_: "/absent/s.yaml", opened=opened)
    found = explained(syscalls.load, _node("s"), sources, root=False)
    assert not found or not {*found.allow} & {*found.refuse}
    return found


@target(b"https://u:p@A.test:8/a%20b?c", b"*.b\xc3\xbc.test:*", b"[2001:db8::/32]:22", b"192.0.2.1")
def host_rule(data):
    """A rule, written as `explain` shows it, is the same rule."""
    text = data.decode(errors="surrogateescape")
    if rule := explained(hosts.host_rule, _node(text), text, deny=False):
        for port in rule.ports or ("*",):
            again = hosts.host_rule(_node(text), hosts.join_port(rule.host, port), deny=False)
            assert (again.host, again.network) == (rule.host, rule.network)
    return rule


@target(b"http://me:pw@proxy.test:3128/\n*.a.test,192.0.2.0/24 [::1]:80")
def proxy_setting(data):
    proxy, _, exceptions = os.fsdecode(data).partition("\n")
    environ = {"HTTPS_PROXY": proxy, "NO_PROXY": exceptions}
    found = attempt(upstream_proxy.configured, environ, plain=False)
    for host in map(hosts.parse_host, ("b.a.test", "192.0.2.1")) if found else ():
        assert upstream_proxy.choose(environ, host, 443, plain=False) in (None, found)
    return found


@target(b"**/a*b/**/*.pem\nx/ab/y/z.pem", b"*/[a]?\nb/[a]?")
def path_pattern(data):
    text, _, path = data.decode(errors="replace").partition("\n")
    rule = explained(values.path_rule, _node(text), Kind.DENY, "/", PLACES.home)
    if not rule or not rule.pattern or "\0" in path:
        return False
    patterns, names, ended = Patterns([rule], ()), path.split("/")[:100], []
    states = patterns.starting_at(rule.base)
    for name in names:
        ended, states = patterns.step(states, "", name[:255])
    matcher.cache_clear()
    if len(data) < 100 and text.count("*") < 10:
        assert bool(ended) == glob([part.replace("\0", "*") for part in rule.pattern], names)
    return ended


@target(b"", b"network:\n  allow: a # b\n", b"env: &a {}\nnetwork: {deny: a, allow: [b]}\n")
def saved_host(data):
    """A profile that could be read still can, and has gained that host and nothing else."""
    edited = attempt(lambda: user_config.with_host(data.decode("utf-8-sig"), "*.new.test"))
    if edited and (node := _parsed(data)) and (before := explained(_applied, node)):
        after = _applied(document.parse(edited.encode(), "/absent/p.yaml", UNCACHED))
        old, new = ({str(rule) for rule in each.network.allow} for each in (before, after))
        assert new == old | {"*.new.test:443,80"}
        assert [rule[:3] for rule in after.paths] == [rule[:3] for rule in before.paths]
    return edited


_SANDBOX = {
    "network": {"allowedDomains": ["a.test", "localhost"], "deniedDomains": ["b.test:1"]},
    "filesystem": {"allowWrite": [".", "/a/b"], "denyWrite": ["/a"], "denyRead": ["~/[ab]?*"]},
    "credentials": {
        "envVars": [{"name": "A", "mode": "mask", "injectHosts": ["a.test"]}],
        "files": [{"path": "~/a", "mode": "deny"}],
    },
}
_PERMISSIONS = {
    "allow": ["Read(//a/*)", "Edit(/b)", "WebFetch(domain:c.test)", "Bash(git push)"],
    "deny": ["Read(.env)", "Write(~/c/**)"],
    "additionalDirectories": ["../d"],
}


@target(as_json(**_SANDBOX), as_json(sandbox=_SANDBOX, permissions=_PERMISSIONS, env={}))
def imported(data):
    """What `stockade import` prints is a profile that means the same."""
    if not (node := _parsed(data, "s.json")) or not (kind := importers.recognise(node)):
        return False
    converter = explained(importers.Converter, node, kind, PLACES)
    if draft := converter and explained(_applied, converter.node()):
        printed = yaml.dump(document.as_data(converter.node().value), Dumper=yaml.CSafeDumper)
        again = _applied(document.parse(printed.encode(), "/absent/p.yaml", UNCACHED))
        assert {rule[:3] for rule in again.paths} == {rule[:3] for rule in draft.paths}
    return draft


def copy_of(name, content, changes):
    """With every part that a key can play, and the fault for which it was left out."""
    entry = {"commands": ["**.command"], "servers": ["s.*"], "variables": ["env"], "paths": ["p"]}
    policy = SimpleNamespace(managed=Managed(), allow=(), env_pass=(), env_templates={})
    copier = settings.Copier(
        entry, ("/absent",), Variables(policy, [], name, True, dict), str, True
    )
    try:
        data, fault = formats.parse(name, content), None
        formats.check_size(name, data)
    except ValueError as error:
        data, fault = {}, error
    settings.change(data := copier.copy(data), changes)
    return formats.render(name, data), fault


@target(
    b'{"s": {"a": {"url": "http://b", "headers": {"K": "Bearer c1234567"}, "args": ["$A"]}}}',
    b'{"env": {"A_KEY": "b1234567", "A_URL": "c://d"}, "p": ["e"], "f": [{"command": "g"}]}',
    b'{"a": {"apiKey": "b", "c": ["https://d:e@f"]}, "g": 1.5}',
    b'{/* a */ "b": "//", // c\n"d": [1,],}',
    b'a = 1\n[b]\ntoken = "c"\nd = [{e = 1979-05-27}]\n',
    b"a: &b [c]\nd: *b\npassword: e\n",
)
def agent_settings(data):
    """An agent's settings, however broken, give a copy that can be read."""
    faults = []
    for kind, read in (("json", json.loads), ("toml", tomllib.loads), ("yml", json.loads)):
        text, fault = copy_of(f"settings.{kind}", data, {"a.off": "true"})
        assert read(text.decode())["a"]["off"] is True
        faults.append(fault)
    return not all(faults)
