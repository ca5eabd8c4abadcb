"""Layers, trust and `explain`, through the command line."""

import json
import os

import pytest

from support.box import CANARY, ok, refused


def test_layers_apply_in_order(user_box):
    box = user_box
    config = box.home / ".config/stockade"
    box.write(config / "config.yaml", "env: {set: {A: user, B: user, C: user, D: user}}")
    box.write("stockade.yaml", "env: {set: {B: project, C: project, D: project}}")
    box.write(config / "profiles/mine.yaml", "env: {set: {C: named, D: named}}")
    ok(box.stockade("trust"))
    flags = ("-p", "mine", "--env", "D=flag")
    assert ok(box.sh("echo $A $B $C $D", *flags)) == "user project named flag\n"
    assert ok(box.sh("echo $B", "--no-project-profile")) == "user\n"
    assert "mine" in ok(box.stockade("profiles"))
    assert "api.anthropic.com" in ok(box.stockade("profiles", "claude"))


def test_names_are_never_looked_up_in_the_workspace(user_box):
    for name in ("mine", "mine.yaml", "profiles/mine.yaml"):
        user_box.write(name, "version: 1")
    refused(user_box.run("-p", "mine", "true"), "nothing is named 'mine'", "./mine")


def test_a_projects_profile_counts_only_as_it_was_trusted(box):
    secret = box.write(box.outside / "secret")
    box.write("stockade.yaml", "extends: ci/more.yaml\n")
    more = box.write("ci/more.yaml", f"filesystem:\n  read: {box.outside}\n")
    refused(box.run("cat", secret), "not trusted", "stockade trust")
    assert ok(box.run("-p", "stockade.yaml", "cat", secret)) == CANARY
    printed = ok(box.stockade("trust"))
    assert f"{box.outside}  {more}:2" in printed
    assert ok(box.run("cat", secret)) == CANARY
    box.write(more, "filesystem:\n  read: ~\n")
    refused(box.run("true"), f"{more} has changed")
    refused(box.stockade("explain"), f"{more} has changed")


def test_trust_is_for_one_workspace(user_box):
    for folder in (user_box.project, user_box.outside):
        user_box.write(folder / "stockade.yaml", "version: 1\n")
    ok(user_box.stockade("trust"))
    refused(user_box.run("true", cwd=user_box.outside), "not trusted")


@pytest.mark.parametrize("kind", ["pipe", "endless", "dangling", "misspelled"])
def test_a_project_profile_that_is_no_file_is_a_quick_refusal(user_box, kind):
    path = user_box.project / "stockade.yaml"
    if kind == "pipe":
        os.mkfifo(path)
    elif kind == "misspelled":
        user_box.write("stockade.yml", "version: 1")
    else:
        path.symlink_to("/dev/zero" if kind == "endless" else "nowhere")
    refused(user_box.run("true"), "stockade.yaml")


def test_a_bad_profile_runs_nothing(box):
    flags = box.profile("network:\n  alow: [example.com]\n")
    refused(box.run(*flags, "touch", "marker"), f"{flags[1]}:2", "did you mean 'allow'?")
    assert not (box.project / "marker").exists()


def test_a_newer_state_is_not_touched(user_box):
    ok(user_box.run("true"))
    user_box.write(user_box.state / "format", "2\n")
    refused(user_box.run("true"), "format '2'")


def test_a_damaged_cache_is_made_again(user_box):
    ok(user_box.run("true"))
    for path in user_box.state.glob("cache/*"):
        path.write_bytes(path.read_bytes()[:-3])
    ok(user_box.run("true"))


def test_explain_names_the_rule(user_box):
    box = user_box
    box.write("secrets/key")
    flags = box.profile("""\
        filesystem:
          deny: secrets
        network:
          allow: "*.example.org"
          deny: up.example.org
        env:
          pass: CI
    """)
    expected = {
        "secrets/key": ("hidden", 2),
        "a.example.org": ("allowed", 4),
        "http://a.example.org/path": ("allowed", 4),
        "a.example.org:22": ("denied", None),
        "up.example.org": ("denied", 5),
        "$CI": ("passed", 7),
        "$OTHER": ("absent", None),
        str(box.outside): ("absent", None),
    }
    answers = json.loads(ok(box.stockade("explain", "--json", *flags, *expected)))
    assert [(a["verdict"], a["rule"]) for a in answers] == [
        (verdict, line and f"{flags[1]}:{line}") for verdict, line in expected.values()
    ]
    assert f"rule: {flags[1]}:2" in ok(box.stockade("explain", *flags, "secrets"))


def test_explain_agrees_with_the_sandbox(box):
    names = ("plain", ".env", "a/kept", "a/hidden", ".mcp.json", box.outside / "f", box.home / "f")
    paths = [*(box.write(name) for name in names), box.link("link", box.outside / "f")]
    flags = ("--protect", "a/kept", "--deny", "a/hidden")
    test = f"if ! grep -qs {CANARY} $f; then echo no; "
    test += "elif [ -w $f ]; then echo write; else echo read; fi"
    seen = ok(box.sh(f"for f in {' '.join(map(str, paths))}; do {test}; done", *flags)).split()
    told = [a["verdict"] for a in json.loads(ok(box.stockade("explain", "--json", *flags, *paths)))]
    assert [verdict if verdict in ("read", "write") else "no" for verdict in told] == seen
    assert set(seen) == {"no", "read", "write"}


def test_system_folders_are_readable(box):
    assert [box.explain(path)["verdict"] for path in ("/usr", "/etc/hosts")] == ["read", "read"]


def test_the_overview_shows_arguments_and_no_values(user_box):
    flags = ("--bwrap", "--env", f"KEY={CANARY}", "-p", "claude")
    text = ok(user_box.stockade("explain", *flags))
    assert "--unshare-net" in text
    assert "api.anthropic.com:443" in text
    data = ok(user_box.stockade("explain", "--json", *flags))
    assert "--unshare-net" in json.loads(data)["bwrap"]
    assert CANARY not in text + data


@pytest.mark.parametrize("fault", ["closed", "closed profiles", "broken link", "looping link"])
def test_a_config_folder_that_cannot_be_looked_at_is_not_taken_for_empty(user_box, fault):
    box = user_box
    config = box.home / ".config/stockade"
    box.write("key")
    name = "profiles/go.yaml" if fault == "closed profiles" else "config.yaml"
    file = box.write(config / name, "filesystem: {deny: key}")
    assert box.sh("cat key; echo ran", "-p", "go").stdout == "ran\n"
    if fault.endswith("link"):
        config.rename(box.outside / "away")
        box.link(config, "/unmounted/stockade" if fault == "broken link" else "stockade")
    else:
        file.parent.chmod(0)
    refused(box.run("-p", "go", "cat", "key"), config)


@pytest.mark.parametrize("fault", ["closed", "damaged"])
def test_records_that_cannot_be_read_are_not_taken_for_absent(user_box, fault):
    box = user_box
    box.write("stockade.yaml", "version: 1")
    ok(box.stockade("trust"))
    ok(box.run("true"))
    if fault == "closed":
        (box.state / "trust").chmod(0)
        refused(box.run("true", cwd=box.mkdir("sub/.git").parent), "cannot tell whether")
        return
    record = box.state / "writable.jsonl"
    record.write_bytes(record.read_bytes() + b'\n"/cut/sho')
    ok(box.run("true"))
    record.write_bytes(bytes(len(record.read_bytes())))
    refused(box.run("true"), record, "damaged")


def test_a_denied_pattern_keeps_an_agents_settings_out(user_box):
    box = user_box
    box.write(box.home / ".claude/settings.json", json.dumps({"model": CANARY}))
    script, flags = "cat ~/.claude/settings.json", ("-p", "claude", "--home", "temporary")
    assert CANARY in ok(box.sh(script, *flags))
    assert CANARY not in ok(box.sh(script, *flags, "--deny", "~/.claude/*.json"))
