"""A restriction restricts, or is refused with the spelling to use."""

import json
import re

import pytest

from support import rules
from support.box import CANARY, ok, refused
from support.network import Web

FILES = ("secrets/key", "k.pem", "my keys/a", "cafe\u0301.txt", "deep/er/id.p12")


@pytest.fixture
def filled(user_box):
    for name in FILES:
        user_box.write(name)
    user_box.write("plain", "plain\n")
    return user_box


@pytest.mark.parametrize(
    ("typed", "spellings"),
    [
        ("secrets, k.pem", "secrets|k.pem"),
        ("secrets;k.pem", "secrets|k.pem"),
        ("secrets,absent", "secrets|absent"),
        ("my keys, k.pem", "my keys|k.pem"),
        ("secrets k.pem", "secrets|k.pem"),
        ("\n    -secrets", "secrets"),
        ("\n    -secrets\n    -k.pem", "secrets|k.pem"),
        ("\n    - secrets\n      k.pem", "secrets|k.pem"),
        ("\n    - secrets\n      - k.pem", "secrets|k.pem"),
        ("\n    - secrets,", "secrets"),
        ("\n    \u2013 secrets", "secrets"),
        ("|\n    secrets\n    k.pem", "secrets|k.pem"),
        ("[\u201csecrets\u201d]", "secrets"),
        ("\u201c**/*.p12\u201d", "**/*.p12"),
        ("\u2018my keys\u2019", "my keys"),
        ('secrets"', "secrets"),
        (".\\secrets", "secrets"),
        ("deep\\er\\*.p12", "deep/er/*.p12"),
        ("my\\ keys", "my keys"),
        ("my%20keys", "my keys"),
        ("my\u00a0keys", "my keys"),
        (".*\\.pem", "*.pem"),
        ("Secrets", "secrets"),
        ("DEEP/er/*.p12", "deep/er/*.p12"),
        ("'**/*.P12'", "**/*.p12"),
        ("'*.pem, **/*.p12'", "*.pem|**/*.p12"),
        ("caf\u00e9.txt", "cafe\u0301.txt"),
        ("caf\u00e9.*", "cafe\u0301.*"),
        ("secrets\u200b", "secrets"),
        ("'secrets '", "secrets"),
        ("secrets# the keys", "secrets"),
        ("/secrets", "secrets"),
    ],
    ids=ascii,
)
def test_a_misspelled_denial_is_refused_with_one_that_works(filled, typed, spellings):
    box, flags = filled, filled.profile(f"filesystem:\n  deny: {typed}\n")
    done = box.run(*flags, "true")
    refused(done, flags[1], "matches nothing")
    offered = re.findall(r'"([^"]+)"', done.stderr.splitlines()[1])
    assert offered == spellings.split("|")
    flags = box.profile(json.dumps({"filesystem": {"deny": offered}}))
    output = box.sh("grep -rh '' .", *flags).stdout
    assert "plain" in output
    assert output.count(CANARY) == len(FILES) - len(set(offered) - {"absent"})


def test_every_kind_of_restriction_from_every_source(box):
    box.write("secrets/key")
    for key in ("protect", "private"):
        refused(box.run(*box.profile(f"filesystem:\n  {key}: a, secrets"), "true"), '"secrets"')
    refused(box.run(*box.profile("filesystem:\n  private: k.{a,b}"), "true"), "no wildcard")
    refused(box.run("--protect", "SECRETS", "true"), '"secrets"')
    box.write(box.home / "tax")
    refused(box.run("--deny", "$HOME/tax", "true"), '"~/tax"')
    box.git("init")
    refused(box.run("--deny", "secrets", "true", cwd=box.mkdir("sub")), '"../secrets"')


def test_absent_paths_and_odd_names_stay_valid(filled):
    box = filled
    box.write("a, b")
    box.write("-x")
    absent = ["absent", "no such, file", "**/*.jks", "./*.p12", "/absent/secrets", r"app/\[id\]"]
    both = ["Secrets", "secrets"]
    flags = box.profile(json.dumps({"filesystem": {"deny": [*absent, *both, "a, b", "-x"]}}))
    done = box.sh("cat 'a, b' ./-x secrets/key plain 2>&-", *flags)
    assert (done.stdout, done.stderr) == ("plain\n", "")


@pytest.mark.parametrize(("typed", "spelling"), [("*.p12", "**/*.p12"), ("old secrets", "secrets")])
def test_a_remote_reading_gets_a_warning(filled, typed, spelling):
    done = filled.run("--deny", typed, "cat", "plain")
    assert done.stdout == "plain\n"
    assert f'"{spelling}"' in done.stderr


def test_a_planted_name_does_not_silence_the_check(filled):
    box = filled
    ok(box.run("touch", "secrets, k.pem", "DEEP"))
    done = box.sh("cat secrets/key k.pem plain", "--deny", "secrets, k.pem", "--deny", "DEEP")
    assert done.stdout == "plain\n"
    assert "both apply" in done.stderr
    assert "'DEEP' does not cover deep" in done.stderr


def test_rules_that_match_nothing_are_listed(filled):
    box = filled
    profile = """\
        filesystem:
          deny: [secrets, absent, "**/*.pem", "**/*.jks"]
          protect: gone
        env: {deny: [LANG, UNSET_*]}
        network: {allow: "*.a.test", deny: [up.a.test, up.b.test]}
    """
    file = box.write("stockade.yaml", profile)
    expected = [
        {"key": key, "value": value, "rule": f"{file}:{line}"}
        for key, value, line in [
            ("filesystem.deny", "absent", 2),
            ("filesystem.deny", "**/*.jks", 2),
            ("filesystem.protect", "gone", 3),
            ("env.deny", "UNSET_*", 4),
            ("network.deny", "up.b.test:*", 5),
        ]
    ]
    for command in ("trust", "explain", "verify"):
        assert json.loads(ok(box.stockade(command, "--json")))["unmatched"] == expected
        listed = ok(box.stockade(command)).partition("match nothing\n")[2].split("\n\n")[0]
        assert listed.split() == [word for each in expected for word in each.values()]
    box.write(file, "filesystem: {deny: Secrets}")
    assert 'write "secrets"' in box.stockade("trust").stderr


@pytest.mark.parametrize("typed", ["aws_key", "aws_*", "AWS_", "AWS_.*", "AWS-KEY"])
def test_a_misspelled_variable(user_box, typed):
    box = user_box
    box.env |= {"AWS_KEY": CANARY, "OTHER": "plain"}
    flags = box.profile(f"env: {{pass: [AWS_KEY, OTHER], deny: '{typed}'}}")
    refused(done := box.run(*flags, "true"), "AWS_KEY")
    mended = box.profile(f"env: {{deny: {done.stderr.split()[-1]}}}")
    assert ok(box.sh("echo $AWS_KEY $OTHER", *flags, *mended)) == "plain\n"


@pytest.mark.parametrize("path", ["/admin/", "/admin", "/admin/*"])
def test_a_denied_request_path_covers_what_is_below_it(user_box, network, serve, path):
    server = serve(Web)
    keys = {"deny": [{"host": "api.test", "paths": [path]}]}
    flags = rules.profile(user_box, network, allow=[server.target], keys=keys)
    urls = [server.url + each for each in ("/admin/x", "/admin/x/y", "/administer")]
    ok(user_box.run(*flags, "curl", "-s", *urls))
    assert [seen[1] for seen in server.seen] == ["/administer"]


def test_a_denied_method_has_no_other_spelling(user_box, network, serve):
    server = serve(Web)
    keys = {"deny": [{"host": "api.test", "methods": ["GET"]}]}
    flags = rules.profile(user_box, network, allow=[server.target], keys=keys)
    curl = f"curl -so /dev/null -w '%{{http_code}} ' {server.url}"
    script = f"{curl} -X get; {curl} -H 'Upgrade: websocket'; {curl} -X POST"
    assert ok(user_box.sh(script, *flags)) == "403 403 200 "


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ({"paths": "/admin, /internal"}, "one path an entry"),
        ({"paths": "/admin /internal"}, "one path an entry"),
        ({"paths": "/admin,"}, "remove"),
        ({"paths": "/admin\u200b"}, "invisible"),
        ({"paths": "/users/{id}/keys"}, "write *"),
        ({"paths": "/users/:id"}, "write *"),
        ({"paths": "/**.php"}, "**/*"),
        ({"methods": "-POST"}, "not a method"),
        ({"methods": "PSOT"}, "did you mean 'post'"),
        ({"methods": "ALL"}, "list them"),
        ({"host": "\u201capi.test\u201d"}, "curly quotes"),
        ({"host": "my\u2013api.test"}, "hyphen"),
        ({"host": "https://api.test/,other.test"}, "one host an entry"),
    ],
    ids=ascii,
)
def test_a_network_denial_that_could_match_nothing_is_refused(user_box, rule, words):
    flags = user_box.profile(json.dumps({"network": {"deny": {"host": "api.test"} | rule}}))
    refused(user_box.run(*flags, "true"), words)
