"""The real agents log in, and then work, against stand-ins for their vendors."""

import json

import pytest

from support import logins
from support.box import STOCKADE, ok, refused, snapshot
from support.console import Console
from support.vendors import EMAIL, MARK, PATTERN

COMMANDS = {
    "claude": ("claude", "-p", "Go.", "--dangerously-skip-permissions"),
    "codex": ("codex", "exec", "--skip-git-repo-check", "-m", "mock", "Go."),
    "gemini": ("gemini", "-p", "Go.", "--yolo", "--skip-trust", "-m", "mock"),
}
FILES = {"claude": ".credentials.json", "codex": "auth.json", "gemini": "oauth_creds.json"}
VARIABLES = {"claude": "CLAUDE_CONFIG_DIR", "codex": "CODEX_HOME", "gemini": "GEMINI_CLI_HOME"}
MODEL_CALLS = ("/v1/messages", "/responses", "GenerateContent")
SLOW_GEMINI = ("claude", "codex", pytest.param("gemini", marks=pytest.mark.slow))


@pytest.mark.parametrize("agent", COMMANDS)
def test_one_log_in_serves_a_project_past_its_expiry_with_no_token_inside(user_box, vendor, agent):
    box, moved = user_box, user_box.mkdir(user_box.home / "moved")
    own = [box.home / f".{agent}", moved, moved / ".gemini"]
    for folder in own:
        box.write(folder / FILES[agent], '{"access_token": "the-hosts-own"}', 0o600)
    box.write(box.home / ".codex/config.toml", 'cli_auth_credentials_store = "keyring"\n')
    box.write(moved / "config.toml", 'cli_auth_credentials_store = "keyring"\n')
    before, env = list(map(snapshot, own)), {VARIABLES[agent]: moved}
    vendor.lasts = 1
    logins.log_in(box, vendor, agent, **env)
    assert (box.state / f"logins/{agent}.json").stat().st_mode & 0o777 == 0o600
    vendor.expire(logins.stored(box, agent))

    vendor.shell = f"""cat ~/.{agent}/{FILES[agent]} > file
        grep -rlsa '{PATTERN}' ~ /tmp /run/stockade /proc/[0-9]*/environ > found"""
    done = box.run("--fail-on-block", *COMMANDS[agent], env=env)
    assert "All done." in ok(done)
    assert (box.project / "file").read_text() == logins.stored(box, agent)["file"]
    assert (box.project / "found").read_text() == ""
    assert (len(vendor.refreshes), vendor.rejected) == (1, [])
    if agent == "claude":
        assert json.loads(ok(box.run("claude", "auth", "status", env=env)))["email"] == EMAIL
    holders = [name for name, (_, text) in snapshot(box.base).items() if MARK in str(text)]
    assert holders == [f"home/.local/state/stockade/logins/{agent}.json"]
    assert list(map(snapshot, own)) == before
    assert "the-hosts-own" not in str([str(headers) for _, _, headers, _ in vendor.seen])


@pytest.mark.parametrize("agent", SLOW_GEMINI)
def test_a_token_that_is_withdrawn_between_two_turns_is_replaced(user_box, vendor, agent):
    def withdraw(url):
        if url.endswith(MODEL_CALLS) and vendor.seen[-1][0] == "POST" and not vendor.refreshes:
            vendor.access.clear()

    logins.log_in(user_box, vendor, agent)
    vendor.serving = withdraw
    assert "All done." in ok(user_box.run(*COMMANDS[agent]))
    assert len(vendor.refreshes) == 1
    assert vendor.rejected


@pytest.mark.slow
@pytest.mark.parametrize("agent", COMMANDS)
def test_ten_agents_at_once_refresh_once(user_box, vendor, agent):
    box, vendor.lasts, vendor.shell = user_box, 1, "echo worked >> worked"
    logins.log_in(box, vendor, agent)
    vendor.expire(logins.stored(box, agent))
    projects = [box.mkdir(box.base / f"project{number}") for number in range(5)]
    runs = [box.start(STOCKADE, "run", *COMMANDS[agent], cwd=each) for each in projects * 2]
    for run in runs:
        out, errors = run.communicate(timeout=200)
        assert (run.returncode, "All done." in out) == (0, True), errors
    assert [(each / "worked").read_text() for each in projects] == ["worked\n" * 2] * 5
    assert (len(vendor.refreshes), vendor.reused, vendor.rejected) == (1, [], [])


@pytest.mark.parametrize(
    "agent", ["claude", *(pytest.param(a, marks=pytest.mark.slow) for a in ("codex", "gemini"))]
)
def test_a_log_in_that_the_vendor_ended_says_how_to_go_on(user_box, vendor, agent):
    logins.log_in(user_box, vendor, agent)
    vendor.revoke()
    done = user_box.run(*COMMANDS[agent])
    assert done.returncode
    assert f"stockade login {agent}" in done.stderr
    assert (len(vendor.refreshes), MARK in done.stdout + done.stderr) == (1, False)


def test_claude_on_a_terminal_does_not_ask_to_log_in_again(user_box, vendor):
    box, vendor.shell = user_box, "echo made > made"
    logins.log_in(box, vendor)
    assert json.loads(ok(box.run("claude", "auth", "status")))["email"] == EMAIL
    trusted = {"projects": {str(box.project): {"hasTrustDialogAccepted": True}}}
    ok(box.sh(f"echo '{json.dumps(trusted)}' > ~/.claude.json"))
    box.write(box.home / ".claude/settings.json", '{"skipDangerousModePermissionPrompt": true}')
    argv = ("claude", "--dangerously-skip-permissions", "Make it.")
    console = Console(box, STOCKADE, "run", *argv, TERM="xterm")
    console.expect("done")
    assert (box.project / "made").read_text() == "made\n"


def test_codex_can_be_given_an_api_key_in_place_of_a_subscription(user_box, vendor):
    box, key = user_box, f"sk-proj-{MARK}0123456789abcdef0123456789"
    vendor.access.add(key)
    vendor.shell = "cat ~/.codex/auth.json > file"
    ok(box.stockade("login", "codex", "--", "--with-api-key", input=key))
    assert "All done." in ok(box.run(*COMMANDS["codex"]))
    assert json.loads((box.project / "file").read_text())["OPENAI_API_KEY"] != key
    assert "api.openai.com/v1/responses" in vendor.served


def test_gemini_needs_a_terminal(user_box):
    refused(user_box.stockade("login", "gemini"), "terminal")
