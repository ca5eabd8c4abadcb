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
    [("ex", "explain"), ("run --allow-h", "--allow-host"), ("run -p cl", "claude")],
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
