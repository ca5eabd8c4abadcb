"""`each` and `in`: what they expand to, and what the check makes of that."""

import json
import os
from pathlib import Path

import jsonschema
import pytest
import yaml

from stockade.errors import StockadeError
from stockade.graph.check import document, report
from stockade.graph.check.compiled import Compiled
from stockade.host.facts import HostFacts
from support import system

WEB = {"workspace": "none", "network": {"allow": ["*"]}}
MANY = [f"item{number}" for number in range(200)]


@pytest.fixture
def project(places):
    project = Path(places.workspace)
    for name in ("api", "web app", ".cache"):
        (project / "repos" / name / "src").mkdir(parents=True)
    (project / "repos/notes").touch()
    (project / "repos/current").symlink_to("api")
    for name, pattern in (("version", "^[0-9.]{1,20}$"), ("word", "^[a-z]{1,20}$")):
        (project / f"{name}.json").write_text(json.dumps({"type": "string", "pattern": pattern}))
    return project


@pytest.fixture
def compile_(project, places, state):
    def compiled(**agents):
        path = project / "graph.yaml"
        filled = {name: {"run": ["sh"], **keys} for name, keys in agents.items()}
        path.write_text(json.dumps({"agents": filled}, indent=1))
        host = HostFacts(places, state, os.environ, os.getuid())
        return Compiled(document.load(str(path), state), host, True)

    return compiled


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"each": "repos/*"}, {"api": "repos/api", "web app": "repos/web app"}),
        ({"each": "./repos/a*/"}, {"api": "repos/api"}),
        ({"each": "repos/.*"}, {".cache": "repos/.cache"}),
        ({"each": "*/a*/src"}, {"repos/api/src": "repos/api/src"}),
        ({"each": "repos/a*", "in": "repos/{item}/src"}, {"api": "repos/api/src"}),
        ({"each": "repos/a*", "in": "."}, {"api": "."}),
        ({"each": ["pi"], "in": "repos/a{item}"}, {"pi": "repos/api"}),
        ({"each": ["*", ".."]}, {"*": ".", "..": "."}),
        ({"in": "repos/api"}, {None: "repos/api"}),
    ],
)
def test_items_and_their_workspaces(compile_, project, keys, expected):
    compiled = compile_(fix=keys)
    found = {
        agent.item: os.path.relpath(compiled.jobs[name].places.workspace, project)
        for name, agent in compiled.graph.agents.items()
    }
    assert found == expected


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        *(
            ({"each": [item], "in": "repos/{item}"}, "would not stay below")
            for item in ("..", ".", "/etc", "api/../..", "api//src", "/")
        ),
        ({"each": ["."], "in": "repos/.{item}"}, "would not stay below"),
        ({"each": ["~/x"], "in": "{item}"}, "project/~/x is not a folder"),
        ({"each": ["current"], "in": "repos/{item}"}, "is a link"),
        ({"each": ["current/src"], "in": "repos/{item}"}, "is a link"),
        ({"in": "repos/current"}, "is a link"),
        ({"each": ["notes"], "in": "repos/{item}"}, "is not a folder"),
        ({"in": "repos/{item}"}, "has no items"),
        ({"each": "nowhere/*"}, "matches no folder"),
        ({"each": "repos/**"}, "wildcard"),
        ({"each": "repos/*/.."}, "wildcard"),
        ({"each": []}, "has no item"),
        ({"each": ["a", "a"]}, "repeated"),
        ({"each": [{"a": 1}]}, "one value"),
        ({"each": ["a" * 2000]}, "1024 characters"),
        ({"each": list(range(5001))}, "more than 5000"),
        ({"each": ["a"], "run": ["sh", "-c", "echo {item}"]}, "not filled in inside run"),
        ({"each": ["a"], "profile": {"filesystem": {"deny": "{item}/key"}}}, "inside a profile"),
        ({"retries": -1}, "not a number of retries"),
        ({"always": "often"}, "cannot be"),
    ],
)
def test_a_mistake_is_named_with_its_line(compile_, keys, words):
    with pytest.raises(StockadeError, match=rf"graph\.yaml:\d+: .*{words}"):
        compile_(fix=keys)


def test_a_fault_of_a_whole_fleet_is_reported_once(compile_):
    analysis = compile_(fix={"each": MANY, "profile": {"network": WEB["network"]}}).analysis
    [names] = analysis.faults()
    assert len(names) == len(analysis.failing) == 200
    assert "as do 199 more of fix" in next(report.failure(analysis, names))
    assert [row[0] for row in report.rows(analysis)] == ["AGENT", "fix (200 items)"]
    assert len(list(report.mermaid(analysis))) < 10


def test_a_warning_about_each_folder_is_given_once(compile_):
    compiled = compile_(fix={"each": "repos/*", "profile": {"filesystem": {"read": "absent"}}})
    link, absent = compiled.warnings
    assert "current is a link" in link and absent.endswith("(and 1 more like it)")


@pytest.mark.parametrize(
    ("schema", "items", "closed"),
    [("version", MANY, True), ("word", MANY[:3], True), ("word", MANY[:4], False)],
)
def test_gathered_results_stay_closed_unless_they_can_spell(compile_, schema, items, closed):
    reader = {"each": items, "profile": WEB, "output": f"{schema}.json"}
    analysis = compile_(read=reader, act={"needs": "read"}).analysis
    assert analysis.failing == ([] if closed else ["act"])
    assert closed or "give read an output schema" in analysis.fixes("act")[0]


def test_agents_share_only_the_folders_that_overlap(compile_):
    dirty = {"in": "repos/api", "untrusted": True, "profile": {"workspace": "direct"}}
    analysis = compile_(
        dirty=dirty, fix={"each": "repos/*"}, whole={"in": "repos/web app"}
    ).analysis
    assert analysis.failing == ["dirty", "fix[api]"]


@pytest.mark.parametrize(
    ("profile", "words"),
    [
        ("claude", "cannot have an agent's profile"),
        ({"credentials": [{"name": "KEY", "hosts": ["api.test"]}]}, "cannot have the credential"),
        ({"git": [{"remote": "https://api.test/app.git"}]}, "cannot have a git remote"),
        ({"env": {"pass": "NPM_TOKEN"}}, r"cannot be given \$NPM_TOKEN"),
        ({"workspace": "direct"}, "has its agent's workspace"),
        ({"home": "project"}, "has its agent's home"),
    ],
)
def test_what_a_setup_cannot_have(compile_, monkeypatch, profile, words):
    monkeypatch.setenv("NPM_TOKEN", "secret")
    fix = {"profile": {"workspace": "review"}, "setup": {"run": "sh", "profile": profile}}
    with pytest.raises(StockadeError, match=rf"graph\.yaml:\d+: a setup {words}"):
        compile_(fix=fix)


def test_a_setup_is_excused_for_its_registries_alone(compile_, tmp_path):
    def failing(profile, **others):
        fix = {"profile": {"workspace": "review"}, "setup": {"run": "sh", "profile": profile}}
        return compile_(fix=fix, **others).analysis.failing

    assert failing("node") == []
    assert failing({"extends": "node", "network": {"allow": "api.test"}}) == ["fix's setup"]
    steering = {"untrusted": True, "in": "repos/api"}
    assert "fix's setup" in failing("node", other=steering)


def test_what_a_setup_reads_counts_for_its_agent(compile_, tmp_path):
    (tmp_path / "private").mkdir()
    setup = {"run": "sh", "profile": {"filesystem": {"read": str(tmp_path / "private")}}}
    assert compile_(fix={"profile": WEB, "setup": {"run": "sh"}}).analysis.failing == []
    assert compile_(fix={"profile": WEB, "setup": setup}).analysis.failing == ["fix"]


def test_the_schema_for_editors_has_every_key_and_takes_the_examples():
    schema = json.loads(Path(document.__file__).with_name("graph.schema.json").read_text())
    assert schema["definitions"]["agent"]["properties"].keys() == {*document.KEYS}
    examples = list(system.REPOSITORY.glob("examples/*/graph.yaml"))
    assert len(examples) == 2
    for path in examples:
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"agents": {"fix": {"run": "sh", "setup": {}}}}, schema)
