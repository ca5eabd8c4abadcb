"""Settings as people write them for Claude Code and srt, restated from published files."""

import json

import pytest
import yaml

from support.box import CANARY, ok, refused
from support.network import Web

KEY = "sk-ant-made-up-5f3c9d0a7b1e4c62"


def saved(box, settings):
    text = settings if isinstance(settings, str) else json.dumps(settings, indent=1)
    return box.write(".claude/settings.json", text)


def imported(box, settings):
    """The profile, and the warnings."""
    done = box.stockade("import", saved(box, settings))
    return yaml.safe_load(ok(done)), done.stdout + done.stderr


def test_grants_that_cannot_be_given_are_left_out_and_the_run_starts(user_box, serve):
    box, site = user_box, serve(Web)
    box.write("a/k.pem")
    devices = ["/dev/fd", "/dev/null", "/dev/tty", "/dev/kvm", "/proc/self", "/tmp/**/*", "", "/"]
    settings = {
        "sandbox": {"filesystem": {"allowWrite": [*devices, f"{box.outside}/**/*"]}},
        "permissions": {
            "allow": [
                *("WebFetch(domain:example.*)", f"WebFetch(domain:{site.target})"),
                *("Read(**/*.{md,txt})", "Read(//tmp/**/*)"),
            ],
            "deny": ["Read(**/*.{pem,key})"],
        },
    }
    script = f"echo one > /dev/fd/1; cat a/k.pem; touch {box.outside}/made; curl -s {site.url}"
    done = box.sh(f"({script}) | cat", "-p", saved(box, settings))
    assert ok(done) == "one\nhello\n" and (box.outside / "made").exists()
    for words in ("/dev/fd is not granted", "filesystem.devices", "'example.*' is left out"):
        assert words in done.stderr


@pytest.mark.parametrize("mode", ["deny", "mask"])
def test_an_agent_whose_commands_may_not_see_its_key_is_logged_in(user_box, serve, mode):
    box, api = user_box, serve(Web)
    names = [{"name": name, "mode": mode} for name in ("ANTHROPIC_API_KEY", "OTHER")]
    file = saved(box, {"sandbox": {"credentials": {"envVars": names}}})
    env = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": api.url, "OTHER": CANARY}
    printed = box.write(box.base / "printed.yaml", ok(box.stockade("import", file)))
    script = f'curl -s -H "X-Api-Key: $ANTHROPIC_API_KEY" {api.url}; env'
    for profile in (file, printed):
        output = ok(box.sh(script, "-p", "claude", "-p", profile, "--env", "OTHER", env=env))
        assert KEY not in output and CANARY not in output
    assert [head["X-Api-Key"] for _, _, head, _ in api.seen] == [KEY, KEY]
    # With no agent to log in, the variable is simply gone.
    done = box.sh("env", "-p", file, "--env", "ANTHROPIC_API_KEY", env=env)
    assert "ANTHROPIC_API_KEY" not in ok(done)


def test_a_denial_of_the_home_or_of_all_hosts_leaves_the_agent_working(user_box, serve):
    box, api, other = user_box, serve(Web), serve(Web, "other.test")
    box.write(box.home / ".claude/CLAUDE.md", "mine\n")
    box.write(box.home / "notes")
    sandbox = {
        "filesystem": {"denyRead": ["~/"], "allowRead": ["~/.claude"]},
        "network": {"allowedDomains": [other.target], "deniedDomains": ["*"]},
    }
    script = f"head -1 ~/.claude/CLAUDE.md; cat ~/notes; curl -sf {other.url}; curl -s {api.url}"
    flags = ("-p", "claude", "-p", saved(box, {"sandbox": sandbox}))
    done = box.sh(f"{script}; touch ~/.claude/saved", *flags, env={"ANTHROPIC_BASE_URL": api.url})
    assert (ok(done), other.connections) == ("mine\nhello\n", 0)


@pytest.mark.parametrize(
    ("pattern", "rule"),
    [
        ("s3.*.example.com", "*.example.com"),
        ("*-internal.corp.example", "*.corp.example"),
        ("192.168.*", "192.168.0.0/16"),
        ("10.*.*.*", "10.0.0.0/8"),
        ("example.com/private", "example.com"),
    ],
)
def test_a_denied_pattern_of_hosts_is_widened(user_box, pattern, rule):
    profile, said = imported(user_box, {"permissions": {"deny": [f"WebFetch(domain:{pattern})"]}})
    assert profile["network"]["deny"] == [rule] and "widened" in said


def test_a_denial_that_is_too_wide_for_a_rule_takes_back_what_the_file_allows(user_box):
    network = {"allowedDomains": ["paste.example", "docs.example"], "deniedDomains": ["paste.*"]}
    profile, said = imported(user_box, {"sandbox": {"network": network}})
    assert profile["network"] == {"allow": ["docs.example:*"]} and "only removes" in said


def test_a_repeated_key_is_refused_only_if_it_loses_a_denial(user_box):
    box = user_box
    box.write("secrets/key")
    deny = '"permissions": {"deny": ["Read(./secrets/**)"]}'
    file = saved(box, f'{{"model": "a",\n{deny},\n"model": "b"}}')
    done = box.sh("cat secrets/key; echo ran", "-p", file)
    assert done.stdout == "ran\n" and "'model' is set again on line 3" in done.stderr
    file = saved(box, f'{{{deny},\n"permissions": {{"allow": []}}}}')
    refused(box.run("-p", file, "true"), "permissions")


@pytest.mark.parametrize(
    ("rule", "name"),
    [
        ("Read(./secrets:*)", "secrets/key"),
        ("Read($HOME/shown/key)", "~/shown/key"),
        ("Read(**/{id_{rsa,ecdsa},key})", "a/id_ecdsa"),
    ],
)
def test_a_denial_hides_what_was_plainly_meant(user_box, rule, name):
    box = user_box
    path = box.write(name.replace("~", str(box.home)))
    flags = ("--read", box.mkdir(box.home / "shown"))
    assert box.run(*flags, "cat", path).stdout == CANARY
    file = saved(box, {"permissions": {"deny": [rule]}})
    assert box.sh(f"cat {path}; echo ran", *flags, "-p", file).stdout == "ran\n"


def test_the_agents_own_settings_refuse_nothing_and_share_their_warnings(user_box):
    commands = [f"Bash(tool{number}:*)" for number in range(300)]
    odd = ["// dangerous", "Bash(sudo *", "mcp__db__drop (all)", "git reset --hard"]
    settings = {
        "$schema": "https://schemas.example/settings.json",
        "autoMode": {"soft_deny": ["Never push to main."]},
        "_deny": ["A note, as JSON has no comments."],
        "permissions": {"allow": commands, "deny": odd, "defaultMode": "plan"},
    }
    done = user_box.run("-p", saved(user_box, settings), "true")
    assert (ok(done), "and 301 more" in done.stderr) == ("", True)
    assert len(done.stderr.splitlines()) < 6
    assert "Bash(tool299:*)" in imported(user_box, settings)[1]


def test_settings_with_no_rules_are_known_by_their_name(user_box):
    done = user_box.run("-p", saved(user_box, {"model": "opus"}), "true")
    assert ok(done) == "" and "the agent's own setting" in done.stderr


def test_a_rule_that_is_given_twice_is_printed_once(user_box):
    rules = ["Read(./b)", "Read(./a)", "Read(./b)", *["WebFetch(domain:a.test)"] * 2]
    profile, _ = imported(user_box, {"permissions": {"deny": rules}})
    assert [path[-2:] for path in profile["filesystem"]["deny"]] == ["/b", "/a"]
    assert len(profile["network"]["deny"]) == 1
