"""init, the schema, completion, and other tools' settings."""

import json

import jsonschema
import pytest
import yaml

from stockade.policy.network import NETWORK_KEYS
from stockade.policy.schema import KEYS
from support import system
from support.box import CANARY, ok, refused
from support.network import Web


def test_init_writes_a_profile_that_runs_and_fits_the_schema(user_box):
    box = user_box
    box.write("Cargo.toml", "")
    box.write(box.home / ".cargo/config.toml", "")
    ok(box.stockade("init"))
    profile = yaml.safe_load((box.project / "stockade.yaml").read_text())
    assert profile["extends"] == ["rust"]
    ok(box.run("true"))
    refused(box.stockade("init"), "exists")
    schema = json.loads(ok(box.stockade("profiles", "--schema")))
    assert schema["properties"].keys() == {*KEYS, "locked"}
    assert schema["properties"]["network"]["properties"].keys() == {*NETWORK_KEYS}
    for path in (*system.REPOSITORY.glob("profiles/*.yaml"), box.project / "stockade.yaml"):
        data = yaml.safe_load(path.read_text())
        jsonschema.validate({key: data[key] for key in data.keys() & KEYS}, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"network": {"alow": []}}, schema)


@pytest.mark.parametrize(
    ("line", "word"),
    [("exp", "explain"), ("run --allow-h", "--allow-host"), ("run -p cod", "codex")],
)
def test_completion(user_box, line, word):
    env = {"_STOCKADE_COMPLETE": "bash_complete", "COMP_WORDS": f"stockade {line}"}
    assert ok(user_box.stockade(env=env | {"COMP_CWORD": len(line.split())})) == f"plain,{word}\n"


def test_claude_codes_settings(box, serve):
    allowed, fetched = serve(Web), serve(Web, "other.test", 80)
    for name in ("secrets/key", "a/b/token", "top/private", box.outside / "absolute"):
        box.write(name)
    kept = box.write("docs/kept", "kept\n")
    settings = {
        "model": "opus",
        "sandbox": {
            "enabled": True,
            "excludedCommands": ["docker"],
            "filesystem": {"denyRead": ["./secrets"], "allowWrite": [str(box.outside)]},
            "network": {"allowedDomains": ["api.test"]},
            "credentials": {
                "envVars": [{"name": "KEY", "mode": "mask"}, {"name": "GONE", "mode": "deny"}]
            },
        },
        "permissions": {
            "allow": ["WebFetch(domain:other.test)", "Read(./secrets/key)", "Read(./a/**)"],
            "deny": [
                "Read(token)",
                "Read(/top/**)",
                f"Read(/{box.outside}/absolute)",
                "Edit(docs/**)",
                "Bash(git push *)",
            ],
        },
    }
    file = box.write(".claude/settings.json", json.dumps(settings, indent="\t"))
    script = f"""
        grep -rh '' secrets a top docs {box.outside}; echo x >> docs/kept; touch {box.outside}/made
        touch a/made
        curl -s {allowed.url} {fetched.url}; echo $KEY $GONE | grep -c {CANARY}
    """
    converted = box.write(box.base / "converted.yaml", ok(box.stockade("import", file)))
    for profile in (converted, file):
        done = box.sh(
            script, "-p", profile, "--env", "GONE", env={"KEY": CANARY * 3, "GONE": CANARY}
        )
        assert done.stdout == "kept\nhello\nhello\n0\n"
    assert (kept.read_text(), (box.outside / "made").exists()) == ("kept\n", True)
    assert (box.project / "a/made").exists()
    for words in (f"{file}:2: 'model'", "excludedCommands", "'Bash(git push *)'", "'git' entry"):
        assert words in done.stderr


def test_srts_settings(user_box, serve):
    box, server = user_box, serve(Web)
    for name in ("src/a", "src/locked/deep/b", "k1"):
        box.write(name)
    settings = {
        "network": {"allowedDomains": [server.target, "localhost"], "allowAllUnixSockets": True},
        "filesystem": {
            "allowWrite": ["src/", "src/locked/deep", "/tmp"],
            "denyWrite": ["src/locked"],
            "denyRead": ["k?", "${NOT_A_VARIABLE}"],
        },
    }
    file = box.write(box.home / ".srt-settings.json", json.dumps(settings))
    done = box.sh(
        f"touch new src/new src/locked/deep/new; cat k1; curl -s {server.url}", "-p", file
    )
    assert done.stdout == "hello\n"
    assert list(box.project.rglob("new")) == [box.project / "src/new"]
    for words in (
        "allowAllUnixSockets",
        "localhost needs a port",
        "/tmp is not granted",
        "widened",
    ):
        assert words in done.stderr
    refused(box.stockade("import", box.write("other.json", '{"name": "x"}')), "neither")


def claude_settings(box, **permissions):
    return "-p", box.write(".claude/settings.json", json.dumps({"permissions": permissions}))


@pytest.mark.parametrize(
    ("rule", "name"),
    [
        (r"Read(./app/\[id\]/**)", "app/[id]/page"),
        (r"Read(./app/\\[id\\]/**)", "app/[id]/page"),
        (r"Read(\[2024\] Reports)", "a/[2024] Reports/page"),
        (r"Read(./a \(old\)/**)", "a (old)/page"),
        (r"Read(./what\?)", "what?"),
        (r"Read(./a\*b)", "a*b"),
        ("Read(./k[12])", "k1"),
        ("Read(**/*.{pem,key})", "a/k.key"),
    ],
)
def test_an_imported_denial_hides_what_it_does_in_claude_code(user_box, rule, name):
    box = user_box
    box.write("app/other/page", "plain\n")
    flags = claude_settings(box, deny=[rule])
    printed = "-p", box.write(box.base / "printed.yaml", ok(box.stockade("import", flags[1])))
    ok(box.run(*flags, "true"))  # while it is absent
    box.write(name)
    for each in (flags, printed):
        assert box.run(*each, "cat", name, "app/other/page").stdout == "plain\n"


def test_a_planted_name_does_not_narrow_an_imported_denial(user_box):
    user_box.write("k1")
    user_box.write("k?", "")
    flags = claude_settings(user_box, deny=["Read(/k?)"])
    assert user_box.sh("cat k1; echo ran", *flags).stdout == "ran\n"


@pytest.mark.parametrize(
    "text",
    [
        '{"permissions": {"deny": [\n// the keys\n"Read(./secrets/**)"\n]}}',
        '{"permissions": {"deny": ["Read(x)", // it\'s x\n"Read(./secrets/**)",]}}',
        '// mine\n{"permissions": {/* keys, */ "deny": ["Read(./secrets/**)"]}}',
        '{"sandbox": {"filesystem": {"denyRead": [\r\n// keys\r\n"./secrets"]}}}',
    ],
)
def test_a_comment_takes_no_denial_with_it(user_box, text):
    user_box.write("secrets/key")
    file = user_box.write(".claude/settings.json", text)
    assert user_box.sh("cat secrets/key; echo ran", "-p", file).stdout == "ran\n"


def test_only_edit_rules_grant_writing(box):
    edited, written = box.mkdir(box.outside / "edited"), box.mkdir(box.outside / "written")
    flags = claude_settings(box, allow=[f"Edit(/{edited}/**)", f"Write(/{written}/**)"])
    done = box.sh(f"touch {edited}/made {written}/made", *flags)
    assert list(box.outside.rglob("made")) == [edited / "made"]
    assert "grants nothing" in done.stderr


def test_an_imported_pattern_beats_a_deeper_grant(user_box):
    box = user_box
    key, plain = box.write(box.outside / "a/vault/key"), box.write(box.outside / "b", "plain\n")
    flags = claude_settings(
        box, allow=[f"Read(/{key})", f"Read(/{plain})"], deny=[f"Read(/{box.outside}/*/vault)"]
    )
    assert box.run(*flags, "cat", key, plain).stdout == "plain\n"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"permissions": {"deny": ["read(./secrets)"]}}, "write Read(./secrets)"),
        ({"permissions": {"deny": ["Read (./secrets)"]}}, "would deny nothing"),
        ({"permissions": {"deny": ["./secrets"]}}, "would deny nothing"),
        ({"permissions": {"deny": ["Read(a), Read(secrets)"]}}, "of its own"),
        ({"permissions": {"deny": ["Read(a, secrets)"]}}, "matches nothing"),
        ({"permissions": {"deny": ["WebFetch(api.test)"]}}, "domain:HOST"),
        ({"permissions": {"Deny": ["Read(secrets)"]}}, "permissions.deny"),
        ({"Permissions": {"deny": ["Read(secrets)"]}}, "permissions.deny"),
        ({"sandbox": {"denyRead": ["secrets"]}}, "filesystem.denyRead"),
        ({"sandbox": {"filesystem": {"deny_read": ["secrets"]}}}, "filesystem.denyRead"),
    ],
)
def test_an_imported_denial_that_would_be_lost_is_refused(user_box, settings, words):
    user_box.write("secrets/key")
    file = user_box.write(".claude/settings.json", json.dumps(settings))
    refused(user_box.run("-p", file, "true"), words)
