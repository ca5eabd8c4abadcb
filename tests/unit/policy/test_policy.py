import pytest

from stockade import StockadeError
from stockade.diagnose.explain import settings

CLEAN = "filesystem:\n  deny: [secrets]\nnetwork:\n  allow:\n    - example.com\n"


def values(policy, key):
    return [row["value"] for row in settings(policy)[key]]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("[secrets]", "./secrets/"),
        CLEAN.replace("example.com", "EXAMPLE.Com."),
        CLEAN.replace("example.com", "{host: example.com}"),
        CLEAN + "---\n",
        CLEAN + "env:\nlimits: ~\nextends: []\n",
    ],
)
def test_files_as_people_save_them(load, saved):
    assert settings(load(saved)) == settings(load(CLEAN))


@pytest.mark.parametrize("text", ["deny: ~", "deny: [~]", "deny:\n  - ~", "deny: ~/"])
def test_a_bare_tilde_is_the_home(load, places, text):
    assert values(load(f"filesystem:\n  {text}"), "filesystem.deny") == [places.home]


@pytest.mark.parametrize(
    ("written", "rule"),
    [
        ("example.com", "example.com:443,80"),
        ("HTTPS://user:pw@Example.com/", "example.com:443"),
        ("http://example.com:8080?x", "example.com:8080"),
        ("*.example.com:*", "*.example.com:*"),
        ("bücher.example", "xn--bcher-kva.example:443,80"),
        ("192.0.2.0/24:22", "192.0.2.0/24:22"),
        ("[2001:DB8::1]:22", "[2001:db8::1]:22"),
        ("https://example.com/a%20b/?x", "example.com:443 /a b/**"),
        ("http://localhost:11434", "localhost:11434"),
    ],
)
def test_host_rules(load, written, rule):
    assert values(load(f'network: {{allow: "{written}"}}'), "network.allow") == [rule]


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("", 1, "empty"),
        ("# only a comment\n", 1, "empty"),
        ("just words", 1, "must be a mapping"),
        ("```yaml\nversion: 1\n```", 1, "Markdown"),
        ("version: 2", 1, "upgrade"),
        ("version: 1\nnetwrok: {}", 2, "did you mean 'network'?"),
        ("builtin: {}", 1, "unknown key"),
        ("home: project\nenv: {}\nhome: temporary", 3, "on line 1"),
        ("network:\n  allow:\n    - *.example.com", 3, 'add quotes: "*.example.com"'),
        ("network:\n  allow: [a.test, *.example.com]", 2, 'add quotes: "*.example.com"'),
        ("filesystem:\n  deny: **/*.pem", 2, 'add quotes: "**/*.pem"'),
        ("filesystem:\n  deny: *secret", 2, 'add quotes: "*secret"'),
        ("filesystem:\n  read: [${HOME}/x]", 2, "add quotes"),
        ("filesystem:\n  read: $HOME/x", 2, "${HOME}"),
        ("filesystem:\n  read: ~bob/x", 2, "full path"),
        ("filesystem:\n  read: ${NOT_SET_ANYWHERE}", 2, "${NOT_SET_ANYWHERE?}"),
        ("filesystem:\n  read:\n  -\n", 3, "needs one value"),
        ("filesystem:\n\tread: a", 2, "spaces, not tabs"),
        ("network:\n  allow: a.test, b.test", 2, "one host an entry"),
        ("network:\n  allow: .example.com", 2, '"*.example.com"'),
        ("network:\n  allow: a*.example.com", 2, "not a host"),
        ("network:\n  allow: 0x7f.1", 2, "not a host"),
        ("network:\n  allow: 192.0.2.1/24", 2, "first address"),
        ("network:\n  allow: example.com:70000", 2, "no valid port"),
        ("network:\n  allow: localhost", 2, "localhost:PORT"),
        ("network:\n  allow: ssh://example.com/repos", 2, "write ssh://example.com"),
        ("network:\n  allow: {host: a.test, methods: []}", 2, "is empty"),
        ("network:\n  allow: {host: a.test, methods: GET POST}", 2, "[GET, HEAD]"),
        ("network:\n  allow: {host: a.test, paths: repos/*}", 2, "starts with /"),
        ("network:\n  allow: {paths: /a}", 2, "add host"),
        ("network:\n  trusted: https://a.test/v1", 2, "whole host"),
        ("network:\n  forward: 8080:80", 2, "same port on each side"),
        ("network:\n  unlisted: aks", 2, "did you mean 'ask'?"),
        ("credentials:\n- {name: A}", 2, "name and hosts"),
        ("credentials:\n- {name: A, hosts: '*'}", 2, "anyone"),
        ("credentials:\n- {name: A, hosts: a.test, from: {command: gh auth}}", 2, "list of words"),
        ("credentials:\n- {name: A, hosts: a.test, from: {env: A, file: b}}", 2, "one source"),
        ("git:\n- remote: git://a.test/acme/app.git", 2, "write its URL"),
        ("git:\n- remote: https://me:pw@a.test/app", 2, "name a credential"),
        ("git:\n- {remote: 'https://a.test/app', push: refs/tags/v1}", 2, "not a branch"),
        ("limits: {memory: 4096}", 1, "not a size"),
        ("limits: {processes: many}", 1, "not a count"),
        ("network: {registries: pipp}", 1, "did you mean 'pip'?"),
        ("locked: [seccomp]", 1, "unknown key"),
        ("workspace: readonly", 1, "did you mean 'read-only'?"),
        ("home: shared:../x", 1, "cannot name a home"),
        ("limits: {time: 1h30}", 1, "not a time limit"),
        ("limits: {time: 0}", 1, "not a time limit"),
        ("env: {pass: A=secret}", 1, "env.set"),
        ("seccomp: stirct", 1, "did you mean 'strict'?"),
        ("extends: cluade", 1, "did you mean 'claude'?"),
        ("\nextends: ./p.yaml", 2, "cycle"),
        ("extends: ./q.yaml", 1, "No such file"),
        ("a: 1\n---\nb: 2", 2, "second YAML document"),
        ("home: !!python/name:os.system ''", 1, "tag"),
        ("[" * 100 + "]" * 100, 1, "nested too deeply"),
        (b"home: project\n# caf\xe9\n", 2, "UTF-8"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_errors_give_file_line_and_suggestion(load, tmp_path, text, line, words):
    with pytest.raises(StockadeError) as caught:
        load(text)
    assert str(caught.value).startswith(f"{tmp_path}/p.yaml:{line}: ")
    assert caught.value.hint
    assert words in f"{caught.value} {caught.value.hint}"


def test_oversized_input_is_refused(load):
    with pytest.raises(StockadeError, match="larger than 256 KiB"):
        load("#" * 300_000)
    doubling = "".join(f"  - &a{n + 1} [*a{n}, *a{n}]\n" for n in range(200))
    with pytest.raises(StockadeError, match="nested too deeply"):
        load(f"env:\n  pass:\n  - &a0 A\n{doubling}")


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("1h 30m", 5400), ("0.5S", 0.5)])
def test_durations(load, text, seconds):
    assert load(f"limits: {{time: {text}}}").time.value == seconds


def test_extends_adds_lists_and_the_later_scalar_wins(load, tmp_path):
    (tmp_path / "a.yaml").write_text("home: temporary\nseccomp: strict\nnetwork: {allow: a.test}")
    policy = load("extends: [a.yaml, base, a.yaml]\nhome: project\nnetwork: {allow: b.test}")
    assert (policy.home.value, policy.seccomp.value.name) == ("project", "strict")
    assert [rule.host for rule in policy.allow] == ["a.test", "b.test"]


def test_a_variables_value_is_text(load, monkeypatch):
    monkeypatch.setenv("ODD", "/a*/${HOME}")
    monkeypatch.setenv("EMPTY", "")
    policy = load('filesystem: {read: ["${ODD}", "${EMPTY?}/bin"]}')
    assert [(r.base, r.pattern) for r in policy.paths if r.kind.value == "read"] == [
        ("/a*/${HOME}", ())
    ]
