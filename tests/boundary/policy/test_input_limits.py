"""Past each limit on a file comes a refusal, and just inside it a result, under the same caps."""

import json

import pytest

from support.box import STOCKADE, ok, refused

KIB, MIB = 1024, 1024 * 1024
CAPS = ("prlimit", f"--as={512 * MIB}", "--cpu=30", "--core=0")
BOMB = "a0: &a0 [a, a, a, a, a, a, a, a, a]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(14)
)


@pytest.fixture
def capped(user_box):
    def stockade(files, *arguments):
        for name, content in files.items():
            text = content if isinstance(content, str) else json.dumps(content)
            user_box.write(name, text.encode())
        return user_box.host(*CAPS, STOCKADE, *arguments)

    return stockade


@pytest.fixture
def run(capped):
    return lambda text, **more: capped({"p.yaml": text, **more}, "run", "-p", "p.yaml", "true")


@pytest.fixture
def convert(capped):
    return lambda settings: capped({"s.json": settings}, "import", "s.json")


@pytest.fixture
def check(capped):
    return lambda graph, **more: capped({"g.yaml": graph, **more}, "graph", "check", "g.yaml")


@pytest.fixture
def check_schema(check):
    graph = "agents: {a: {run: sh, output: s.json}}"
    return lambda schema: check(graph, **{"s.json": schema})


def padded(text, size):
    return text + "\n" * (size - len(text))


def nested(levels, inner="a"):
    return "[" * levels + inner + "]" * levels


def test_a_profiles_bytes(run):
    ok(run(padded("version: 1", 256 * KIB)))
    refused(run(padded("version: 1", 256 * KIB + 1)), "p.yaml", "larger than 256 KiB")


def test_a_huge_file_is_not_read(capped, user_box):
    with user_box.write("huge.json", "").open("wb") as file:
        file.truncate(64 * 1024 * MIB)
    for command in (("run", "-p", "huge.json", "true"), ("import", "huge.json")):
        refused(capped({}, *command), "larger than 256 KiB")
    refused(capped({}, "graph", "check", "huge.json"), "larger than 256 KiB")


def test_aliases_count_as_what_they_stand_for(run):
    def of_size(size):
        around = 6 * 16 + len("env" + "pass")  # two mappings, their keys, a list, and the last name
        last = "B" * (size - around - 1023 * KIB)
        return f"env: {{pass: [&a {'A' * (KIB - 16)}, {'*a, ' * 1022}{last}]}}"

    ok(run(of_size(MIB)))
    refused(run(of_size(MIB + 1)), "p.yaml:1", "1 MiB with its aliases written out")


def test_aliases_that_multiply(run, check, convert):
    hosts = f"[&h {{host: a.test, paths: [{'/a, ' * 2000}]}}{', *h' * 2000}]"
    credentials = f"credentials: [&c {{name: A, hosts: {hosts}}}{', *c' * 2000}]"
    for done in (run(credentials), run(BOMB), check(BOMB), convert(BOMB)):
        refused(done, "aliases written out")


def test_nesting(convert, run, check):
    """No key of a profile goes so deep, but an import passes over the agent's own settings."""
    ok(convert(f"{{permissions: {{}}, own: {nested(15)}}}"))
    refused(convert(f"{{permissions: {{}}, own: {nested(16)}}}"), "s.json:1", "16 levels")
    for text in (nested(100_000), "{a: " * 50_000, "- " * 100_000, "? " * 100_000):
        refused(run(text), "p.yaml:1", " nest")  # libyaml may say so first, in its own words
    refused(check(nested(100)), "g.yaml:1", "16 levels")


def test_nesting_through_aliases(convert):
    settings = f"permissions: {{}}\none: &a {nested(8)}\ntwo: &b [*a, b]\nthree: "
    ok(convert(settings + nested(6, "*b")))
    refused(convert(settings + nested(7, "*b")), "s.json:4", "16 levels")


def test_a_paths_length_and_names(run):
    def denying(path):
        return run(f"filesystem: {{deny: '{path}'}}")

    for path in ("/absent/" + "*a" * 2044, "/absent" + "/**" * 254 + "/a"):
        ok(denying(path))
        refused(denying(f"{path}/a"), "p.yaml:1", "4096 characters and 256 names")
    for path in ("**/" * 2000 + "a", "a/" * 100_000, "*" * 250_000):
        refused(denying(path), "4096 characters and 256 names")


def test_a_chain_of_profiles(run):
    def chain(length):
        links = {f"{n}.yaml": f"extends: {n + 1}.yaml" for n in range(1, length - 1)}
        return run("extends: 1.yaml", **links, **{f"{length - 1}.yaml": "version: 1"})

    ok(chain(97))  # beside the base profile and its two seccomp files
    refused(chain(98), "more than 100 files")


QUARTER = f"env: {{pass: {'A' * (255 * KIB)}}}"  # four of these are just under 1 MiB


def test_a_policys_files_count_together(run):
    ok(run(f"extends: [{'q.yaml, ' * 4}]", **{"q.yaml": QUARTER}))
    refused(run(f"extends: [{'q.yaml, ' * 5}]", **{"q.yaml": QUARTER}), "1 MiB together")


def test_a_graphs_profiles_count_together(check):
    def agents(count):
        entries = (f"a{n}: {{run: sh, profile: q.yaml}}" for n in range(count))
        return check(f"agents: {{{', '.join(entries)}}}", **{"q.yaml": QUARTER})

    ok(agents(32))
    refused(agents(33), "g.yaml:1", "8 MiB together")


def test_profiles_that_multiply(run):
    links = {f"{n}.yaml": f"extends: [{n + 1}.yaml, {n + 1}.yaml]" for n in range(40)}
    refused(run("extends: 0.yaml", **links, **{"40.yaml": "version: 1"}), "more than 100 files")


def test_a_hosts_length(run):
    ok(run(f"network: {{allow: {'a.' * 126}a}}"))
    for host in (
        "a." * 127 + "a",
        "[" + ":" * 250_000,
        "".join(map(chr, range(0x4E00, 0x9000))) * 4,
    ):
        refused(run(f"network: {{allow: '{host}'}}"), "p.yaml:1", "is not a host")


def test_an_imports_rules(convert):
    def settings(count):
        denied = [f"/b{n}" for n in range(count - 2000)]
        return {"filesystem": {"allowWrite": [f"/a{n}" for n in range(2000)], "denyWrite": denied}}

    assert "/b1999" in ok(convert(settings(4000)))
    refused(convert(settings(4001)), "s.json:1", "more than 4000 rules")
    hosts = {"allowedDomains": [f"a{n}.test" for n in range(3000)]}
    masked = {"envVars": [{"name": "A", "mode": "mask"}] * 4000}
    refused(convert({"network": hosts, "credentials": masked}), "more than 4000 rules")


def test_an_imports_paths(convert):
    ok(convert({"filesystem": {"denyRead": ["/" + "[" * 4095]}}))
    for length in (4096, 200_000):
        refused(convert({"filesystem": {"denyRead": ["/" + "[" * length]}}), "4096 characters")


def test_saving_a_host(capped, user_box):
    config = user_box.home / ".config/stockade/config.yaml"
    room = 256 * KIB - len('network: {allow: ["a.test"]}\n')
    for text in (BOMB, nested(100_000), padded("version: 1", room + 1)):
        refused(capped({config: text}, "allow", "--save", "a.test"), "cannot add a rule")
        assert config.read_text() == text
    ok(capped({config: padded("version: 1", room)}, "allow", "--save", "a.test"))
    assert user_box.explain("a.test")["verdict"] == "allowed"


def test_a_graphs_bytes(check):
    graph = "agents: {a: {run: sh}}"
    ok(check(padded(graph, 256 * KIB)))
    refused(check(padded(graph, 256 * KIB + 1)), "larger than 256 KiB")
    refused(check(padded("", 256 * KIB)), "empty")


@pytest.mark.slow
def test_a_graphs_agents(check):
    def graph(count):
        others = "".join(f", a{n}: *a" for n in range(1, count))
        return f"agents: {{a0: &a {{run: sh, profile: {{workspace: none}}}}{others}}}"

    ok(check(graph(1000)))
    refused(check(graph(1001)), "1 to 1000 agents")


def test_a_schemas_nesting(check_schema):
    ok(check_schema('{"not": ' * 32 + "true" + "}" * 32))
    refused(check_schema('{"not": ' * 33 + "true" + "}" * 33), "s.json:1", "32 levels")
    refused(check_schema(nested(100_000)), "s.json:1", "too deeply")


@pytest.mark.slow
def test_a_schemas_values(check_schema):
    ok(check_schema({"anyOf": [{}] * 4998}))
    refused(check_schema({"anyOf": [{}] * 4999}), "s.json:1", "more than 5000 values")
    named = {"$defs": {"a": {"anyOf": [{}] * 2000}}, "$ref": "#/$defs/a"}
    ok(check_schema(named))
    refused(check_schema(named | {"not": {"$ref": "#/$defs/%61"}}), "more than 5000 values")


def test_a_schemas_patterns(check_schema):
    def schema(length):
        return {"pattern": "a" * 2048, "not": {"pattern": "b" * (length - 2048)}}

    ok(check_schema(schema(4096)))
    refused(check_schema(schema(4097)), "more than 4096 characters")
    refused(check_schema({"pattern": "[" * 200_000}), "more than 4096 characters")
