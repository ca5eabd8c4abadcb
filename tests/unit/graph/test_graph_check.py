"""The Rule of Two, on real plans."""

import os
import socket
import textwrap
from pathlib import Path

import pytest

from stockade.errors import StockadeError
from stockade.graph.check import document, report
from stockade.graph.check.compiled import Compiled
from stockade.host.facts import HostFacts

WEB = 'workspace: none, network: {allow: ["*"]}'


@pytest.fixture
def check(places, state, tmp_path):
    project = Path(places.workspace)
    (project / "closed.json").write_text('{"type": "boolean"}')
    (project / "notes").write_text("notes")
    (tmp_path / "drop/inner").mkdir(parents=True)
    (tmp_path / "other").mkdir()
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(tmp_path / "sock"))

    def analyse(agents, head=""):
        path = project / "graph.yaml"
        if isinstance(agents, dict):
            lines = (f"  {name}: {{run: [sh], {rest}}}\n" for name, rest in agents.items())
            agents = f"{head}\nagents:\n{''.join(lines)}"
        path.write_text(textwrap.dedent(agents))
        return Compiled(
            document.load(str(path), state), HostFacts(places, state, os.environ, os.getuid()), True
        ).analysis

    return analyse


def letters(analysis, name):
    return "".join(kind.name[0] for kind in analysis.held(name))


GIT = 'git: [{remote: "https://api.test/app.git"'
AWS = "credentials: [{name: AWS_SECRET_ACCESS_KEY, kind: aws, hosts: [api.test]"
OAUTH = "credentials: [{name: K, kind: oauth, token_url: 'https://id.test/t', hosts: [api.test]}], "


@pytest.mark.parametrize(
    ("profile", "expected"),
    [
        ("", ""),
        ("network: {allow: [api.test]}", "UA"),
        ("network: {allow: [{host: api.test, methods: [GET]}]}", "UA"),
        ("network: {allow: [api.test], deny: [api.test]}", ""),
        ("network: {allow: [api.test], deny: [api.test:80]}", "UA"),
        ('network: {allow: [a.wild.test], trusted: ["*.wild.test"]}', ""),
        ('network: {allow: ["*.wild.test"], trusted: [a.wild.test]}', "UA"),
        ('network: {allow: ["api.test:*"], trusted: [api.test]}', "UA"),
        ("network: {allow: [192.0.2.0/24], trusted: [192.0.2.0/25]}", "UA"),
        ('network: {trusted: ["*"]}', "UA"),
        ("network: {unlisted: ask}", "UA"),
        ("network: {forward: [5432]}", "A"),
        ("network: {trusted: [localhost:8080]}", ""),
        ("network: {publish: [3000]}", "UA"),
        ("credentials: [{name: K, hosts: [api.test]}], network: {allow: [api.test]}", "UPA"),
        ("credentials: [{name: K, hosts: [api.test]}], network: {trusted: [api.test]}", ""),
        (AWS + "}], network: {trusted: [api.test]}", ""),
        (AWS + ", reveal: ['sts:AssumeRole']}], network: {trusted: [api.test]}", "P"),
        (OAUTH + "network: {trusted: [api.test, id.test]}", ""),
        (OAUTH + "network: {trusted: [api.test]}", "P"),
        ("network: {allow: [{host: api.test, paths: [/g], graphql: [query]}]}", "UA"),
        ("env: {pass: [SOME_TOKEN]}", "P"),
        ("env: {pass: [UNSET_TOKEN], set: {API_KEY: dummy}}", ""),
        (GIT + "}]", "U"),
        (GIT + ", push: [a], hold: true}]", "U"),
        (GIT + ", push: [a]}]", "UA"),
        (GIT + ", push: [a]}], network: {trusted: [api.test]}", "A"),
        (GIT + "}], network: {allow: [api.test]}", "UA"),
        ("filesystem: {read: [../drop]}", "P"),
        ("filesystem: {read: [../drop], deny: [../drop]}", ""),
        ('filesystem: {read: ["not*"]}', "P"),
        ("filesystem: {write: [../drop]}", "PA"),
        ("filesystem: {sockets: [../sock]}", "A"),
        ("filesystem: {devices: [/dev/absent]}", "PA"),
        ("home: project", "P"),
    ],
)
def test_properties_come_from_the_plan(check, monkeypatch, profile, expected):
    monkeypatch.setenv("SOME_TOKEN", "a-real-secret")
    assert letters(check({"a": f"profile: {{workspace: none, {profile}}}"}), "a") == expected


@pytest.mark.parametrize(
    ("profile", "private", "public"),
    [
        ("workspace: direct", "PA", "A"),
        ("workspace: review", "P", ""),
        ("workspace: read-only", "P", ""),
        ("workspace: review, filesystem: {write: [../drop]}", "PA", "PA"),
        ("workspace: read-only, filesystem: {private: [notes]}", "P", "P"),
    ],
)
def test_the_workspace(check, profile, private, public):
    agents = {"a": f"profile: {{{profile}}}"}
    assert letters(check(agents), "a") == private
    assert letters(check(agents, "public: true"), "a") == public


def test_the_users_own_configuration_counts(check, places):
    assert not check({"a": ""}).failing
    os.mkdir(places.config)
    Path(places.config, "config.yaml").write_text("network: {allow: [api.test]}")
    assert check({"a": ""}).failing == ["a"]


def test_research_then_upgrade_passes(check):
    analysis = check("""
        version: 1
        public: false
        agents:
          research:
            profile: {extends: [claude], workspace: none, network: {allow: ["*"]}}
            run: [./ask, "Which version fixes this advisory?"]
            output: closed.json
          upgrade:
            profile: [claude]
            needs: [research]
            approve: false
            untrusted: false
            run: [./upgrade]
    """)
    assert [letters(analysis, name) for name in ("research", "upgrade")] == ["UA", "PA"]


def test_untrusted_input_flows_until_a_closed_schema_or_an_approval(check):
    agents = {
        "web": f"profile: {{{WEB}}}",
        "summary": "needs: web, profile: {workspace: none}",
        "actor": "needs: summary",
    }
    [*_, actor] = report.as_data(check(agents))["agents"]
    chain = actor["chains"]["untrusted_input"]
    assert [step["from"] for step in chain["steps"]] == ["web", "summary"]
    assert chain["rule"].endswith("graph.yaml:3")
    assert actor["fixes"][0].startswith("give summary an output schema")
    for name in ("web", "summary"):
        assert not check(agents | {name: agents[name] + ", output: closed.json"}).failing
    assert not check(agents | {"actor": "needs: summary, approve: true"}).failing


def test_private_data_passes_a_closed_schema_but_not_an_approval(check):
    agents = {"inside": "output: closed.json", "web": f"needs: inside, profile: {{{WEB}}}"}
    assert check(agents).fixes("web")[0] == "in web, set 'approve: true'"
    assert not check(agents | {"web": agents["web"] + ", approve: true"}).failing


def test_a_fix_that_leaves_another_way_in_is_not_offered(check):
    web = f"profile: {{{WEB}}}"
    fixes = check({"one": web, "two": web, "actor": "needs: [one, two]"}).fixes("actor")
    assert fixes[:2] == ["in actor, set 'approve: true'", "in actor, set 'workspace: review'"]


@pytest.mark.parametrize(
    ("writer", "reader", "flows"),
    [
        ("filesystem: {write: [../drop]}", "filesystem: {read: [../drop]}", True),
        ("filesystem: {write: [../drop]}", "filesystem: {read: [../drop/inner]}", True),
        ("filesystem: {write: [../drop/inner]}", "filesystem: {read: [../drop]}", True),
        ("filesystem: {write: [../drop]}", "filesystem: {read: [../other]}", False),
        ("filesystem: {read: [../drop]}", "filesystem: {read: [../drop]}", False),
        (
            "filesystem: {write: [../drop/inner]}",
            "filesystem: {read: [../drop], deny: [../drop/inner]}",
            False,
        ),
        (
            "filesystem: {write: [../drop], protect: [../drop/inner]}",
            "filesystem: {read: [../drop/inner]}",
            False,
        ),
        ("filesystem: {write: [../drop]}", "env: {set: {PATH: ../drop/inner}}", True),
        ("workspace: direct", "workspace: review", True),
        ("workspace: review", "workspace: direct", False),
        ("home: shared:a", "home: shared:a", True),
        ("home: shared:a", "home: shared:b", False),
        ("home: project", "home: project", True),
        ("filesystem: {sockets: [../sock]}", "filesystem: {sockets: [../sock]}", True),
        ("network: {forward: [5432]}", "network: {forward: [5432]}", True),
        ("network: {trusted: [localhost:81]}", "network: {trusted: [localhost:81]}", False),
        ("network: {publish: [81]}", "network: {trusted: [localhost:81]}", True),
        (GIT + ", push: [a]}]", GIT + "}], network: {trusted: [api.test]}", True),
        (GIT + ", push: [a], hold: true}]", GIT + "}], network: {trusted: [api.test]}", False),
    ],
)
def test_shared_places_carry_past_any_approval(check, writer, reader, flows):
    agents = {
        "writer": f"untrusted: true, profile: [{{workspace: none}}, {{{writer}}}]",
        "reader": f"needs: writer, approve: true, profile: [{{workspace: none}}, {{{reader}}}]",
    }
    assert ("U" in letters(check(agents), "reader")) == flows


def test_mermaid_marks_the_failing_path_and_keeps_names_as_text(check, tmp_path):
    (tmp_path / 'x")]<b>').mkdir()
    folder = """['../x")]<b>']"""
    agents = {
        "calm": "profile: {workspace: none}",
        "end": f"untrusted: true, profile: {{workspace: none, filesystem: {{write: {folder}}}}}",
        "actor": f"needs: calm, profile: {{filesystem: {{read: {folder}}}}}",
    }
    *lines, style = report.mermaid(check(agents))
    links = [line.split() for line in lines if "->" in line]
    marked = [links[int(number)] for number in style.split()[1].split(",")]
    assert marked == [["a1", "-.->", "p0"], ["p0", "-.->", "a2"]]
    assert any(line.endswith('x#34;#41;#93;#60;b#62;")]') for line in lines)


@pytest.mark.parametrize(
    ("agents", "message", "hint"),
    [
        ({"a": "needs: b", "b": "needs: c", "c": "needs: a"}, ":3: .*a needs b needs c", "remove"),
        ({"a": "needs: a"}, ":3: a cycle", "remove"),
        ({"reader": "", "b": "needs: raeder"}, ":4: no agent", "'reader'"),
        ({"a": "aprove: true"}, ":3: unknown key", "'approve'"),
        ({"a": "profile: claud"}, ":3: nothing is named", "'claude'"),
        ({"a": "profile: {network: {alow: [a]}}"}, ":3: unknown key", "'allow'"),
        ({"a": "output: absent.json"}, ":3: cannot read", "folder"),
        ({"a": "output: {type: boolean}"}, ":3: output names a file", "JSON"),
        ({"../a": ""}, ":3: .* cannot name", "letters"),
        ("agents:\n  a: {}", ":2: a has nothing to run", "run:"),
        ("agents:\n  a:\n    run: echo hi", ":3: run is a list", "sh, -c"),
        ("version: 2", ":1: .* version 1", "upgrade"),
        ("version: 1", ":1: a graph has 1 to", "agents:"),
        ("# nothing\n", ":1: the file is empty", "agents:"),
    ],
)
def test_mistakes_name_their_line(check, agents, message, hint):
    with pytest.raises(StockadeError, match=f"graph.yaml{message}") as caught:
        check(agents)
    assert hint in caught.value.hint
