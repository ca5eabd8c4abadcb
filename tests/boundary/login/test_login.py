"""A stored log-in: its refreshes, its limits, and what a kill leaves of it."""

import json
import os
import random
import signal
import subprocess
import threading
import time
from contextlib import suppress

import pytest

from support import logins, system
from support.box import STOCKADE, ok, refused, snapshot
from support.network import Web
from support.vendors import MARK

TOKEN = "$(grep -o 'sk-ant-oat01-[0-9a-f]*' ~/.claude/.credentials.json)"
CURL = f'curl -sL -w " %{{http_code}}\\n" -H "Authorization: Bearer {TOKEN}"'
ASK = f"{CURL} https://api.anthropic.com/echo"
TOKEN_URL = "https://platform.claude.com/v1/oauth/token"
CLAUDE = ("-p", "claude")


def works(box, *flags):
    return ok(box.sh(ASK, *CLAUDE, *flags)).endswith(" 200\n")


def expired(box, vendor):
    vendor.lasts = 1
    logins.log_in(box, vendor)
    vendor.expire(logins.stored(box))


def waiting(box):
    """A run that asks once for each line that it is given."""
    return box.spawn(f"echo ready; while read _; do {ASK} | tr -d '\\n'; echo; done", *CLAUDE)


def ask(run):
    print(file=run.stdin, flush=True)
    return run.stdout.readline()


def test_the_token_goes_to_its_hosts_alone_and_does_not_come_back(box, vendor, serve):
    other = serve(Web)
    logins.log_in(box, vendor)
    placeholder = logins.stored(box)["shown"]["access_token"]
    done = box.sh(f"{ASK}; {CURL} {other.url}", *CLAUDE, "--allow-host", other.target)
    assert (done.stdout, done.stderr) == (f'{{"token": "{placeholder}"}} 200\nhello\n 200\n', "")
    assert other.seen[0][2]["Authorization"] == f"Bearer {placeholder}"
    assert box.events("request")[0]["credential"] == "STOCKADE_LOGIN_CLAUDE"
    for flags in ((), ("-p", "codex"), (*CLAUDE, *box.profile("env: {deny: [STOCKADE_LOGIN_*]}"))):
        assert placeholder not in box.sh("env; cat ~/.claude/.credentials.json", *flags).stdout


def test_it_makes_no_api_key_and_no_other_key_is_sent(user_box, vendor):
    logins.log_in(user_box, vendor)
    vendor.seen.clear()
    script = f"""
        {CURL} -d x https://api.anthropic.com/api/oauth/claude_cli/create_api_key
        {ASK} -H 'X-Api-Key: a-strangers'; {ASK}
    """
    statuses = [line[-3:] for line in ok(user_box.sh(script, *CLAUDE)).splitlines()]
    assert [each for each in statuses if each.isdigit()] == ["403", "403", "200"]
    assert [path for _, path, _, _ in vendor.seen] == ["/echo"]


def test_a_refresh_from_inside_is_answered_with_placeholders(user_box, vendor):
    expired(user_box, vendor)
    shown = logins.stored(user_box)["shown"]
    fields = {"grant_type": "refresh_token", "refresh_token": shown["refresh_token"], "scope": "x"}
    form = "&".join(map("=".join, fields.items()))
    script = f"""
        curl -s --json '{json.dumps(fields)}' {TOKEN_URL}; echo
        curl -s -d '{form}' {TOKEN_URL}; echo
        curl -s -d 'grant_type=refresh_token&refresh_token=another' {TOKEN_URL}; echo
        head -c 100000 /dev/zero > large
        curl -s -o /dev/null -w '%{{http_code}}' --data-binary @large {TOKEN_URL}
    """
    *answers, other, large = map(json.loads, ok(user_box.sh(script, *CLAUDE)).splitlines())
    assert (answers, other["error"], large) == ([shown] * 2, "invalid_grant", 403)
    assert [each.get("scope") for each in vendor.refreshes] == [None, None]
    assert works(user_box)


def test_ten_runs_that_all_find_it_expired_refresh_once(user_box, vendor):
    box = user_box
    expired(box, vendor)

    def all_are_asking():
        logs = (path.read_text() for path in box.state.glob("runs/*/audit.jsonl"))
        return sum('"route": "login"' in text for text in logs) == 10

    runs = [waiting(box) for _ in range(10)]
    vendor.spent = lambda: system.until(all_are_asking)
    for run in runs:
        print(file=run.stdin, flush=True)
    assert [run.communicate()[0][-4:] for run in runs] == ["200\n"] * 10
    assert (len(vendor.refreshes), vendor.reused, vendor.rejected) == (1, [], [])


@pytest.mark.parametrize("victims", ["launcher", "gateway", "all, politely"])
def test_a_kill_after_the_token_is_spent_loses_nothing(box, vendor, victims):
    expired(box, vendor)
    spent, killed = threading.Event(), threading.Event()
    vendor.spent = lambda: (spent.set(), killed.wait(60))
    run = waiting(box)
    print(file=run.stdin, flush=True)
    assert spent.wait(60)
    family = {name: pid for pid, (_, name) in system.descendants(run.pid).items()}
    if victims == "all, politely":  # as when the user logs out
        for pid in (run.pid, *system.descendants(run.pid)):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
    else:
        gateway = system.processes()[family["stockade-login"]][0]
        os.kill(run.pid if victims == "launcher" else gateway, signal.SIGKILL)
    run.communicate(timeout=30)
    killed.set()
    assert works(box)
    assert (len(vendor.refreshes), vendor.reused) == (1, [])
    box.wait_until_gone(family.values())


@pytest.mark.slow
def test_kills_at_any_moment_lose_nothing(user_box, vendor):
    box, chance = user_box, random.Random(1)
    vendor.lasts = 0.02
    logins.log_in(box, vendor)
    vendor.spent = lambda: time.sleep(chance.random() / 50)
    for _ in range(6):
        runs = [box.spawn(f"echo ready; while :; do {ASK}; done", *CLAUDE) for _ in range(3)]
        for run in runs:
            time.sleep(chance.random() / 5)
            run.kill()
            run.communicate()
    vendor.lasts = 3600
    system.until(lambda: works(box))
    assert len(vendor.refreshes) > 6
    assert vendor.reused == []


def test_a_draft_that_was_not_put_in_place_is_used(user_box, vendor):
    box, path = user_box, user_box.state / "logins/claude.json"
    expired(box, vendor)
    spent = path.read_bytes()
    assert works(box)
    path.rename(path.with_suffix(".draft"))
    box.write(path, spent, 0o600)
    assert works(box)
    assert (len(vendor.refreshes), vendor.reused) == (1, [])


def test_a_full_disk_spends_no_token(user_box, vendor):
    box = user_box
    with system.tmpfs(folder := box.mkdir(box.state / "logins"), box.uid, "1m"):
        expired(box, vendor)
        subprocess.run(["dd", "if=/dev/zero", f"of={folder}/full"], capture_output=True)
        assert "No space left" in ok(box.sh(ASK, *CLAUDE))
        assert vendor.refreshes == []
        (folder / "full").unlink()
        assert works(box)


@pytest.mark.slow
def test_an_outage_of_the_token_server_ends_nothing(user_box, vendor):
    box = user_box
    expired(box, vendor)
    vendor.outage, run = 503, waiting(box)
    for _ in range(2):
        assert "answered its refresh with 503 502" in ask(run)
    vendor.outage = None
    system.until(lambda: time.sleep(0.5) or ask(run).endswith(" 200\n"))
    assert len(vendor.refreshes) <= 3


def test_the_refresh_obeys_the_rules_and_checks_the_certificate(user_box, vendor):
    box = user_box
    expired(box, vendor)
    assert "denied by" in ok(box.sh(ASK, *CLAUDE, "--deny-host", "platform.claude.com"))
    (box.home / ".config/stockade/config.yaml").unlink()
    assert "certificate is not trusted" in ok(box.sh(ASK, *CLAUDE))
    assert vendor.refreshes == []


def test_a_run_cannot_provoke_refresh_after_refresh(user_box, vendor):
    logins.log_in(user_box, vendor)
    run = waiting(user_box)
    for status in ("200", "401", "401"):
        vendor.access.clear()
        assert ask(run).endswith(f" {status}\n")
    assert len(vendor.refreshes) == 1


def test_a_live_run_follows_an_end_a_new_log_in_and_a_removal(user_box, vendor):
    box = user_box
    logins.log_in(box, vendor)
    run = waiting(box)
    vendor.revoke()
    answer = ask(run)
    assert ("stockade login claude 403" in answer, MARK in answer) == (True, False), answer
    assert "has ended" in box.run(*CLAUDE, "true").stderr
    logins.log_in(box, vendor)
    assert ask(run).endswith(" 200\n")
    assert "Removed" in ok(box.stockade("login", "--remove", "claude"))
    assert "it was removed" in ask(run)
    box.end_started()
    assert MARK not in str(snapshot(box.base))
    assert ok(box.sh("test ! -e ~/.claude/.credentials.json", *CLAUDE)) == ""
    assert "no log-in" in ok(box.stockade("login", "--remove", "claude"))


def test_an_attempt_that_is_killed_or_fails_keeps_the_earlier_log_in(user_box, vendor):
    box = user_box
    logins.log_in(box, vendor)
    before, traded, killed = logins.stored(box), threading.Event(), threading.Event()
    console, address = logins.begin(box, "claude")
    refused(box.stockade("login", "claude"), "under way")
    vendor.serving = lambda _: (traded.set(), killed.wait(60))
    logins.consent(console, vendor, "claude", address)
    assert traded.wait(60)
    console.process.kill()
    killed.set()
    box.stub("claude", "echo '{}' > ~/.claude/.credentials.json")
    system.until(lambda: box.stockade("login", "claude").returncode == 1)
    assert logins.stored(box) == before
    assert works(box)
    assert [path.name for path in box.state.glob("logins/*.json")] == ["claude.json"]


def test_the_log_ins_sandbox_has_nothing_of_the_users(box, vendor):
    """The stub lies in the home, from which the user starts."""
    box.write(box.home / ".claude/.credentials.json", "own")
    box.write(box.home / ".claude/settings.json", '{"model": "mine"}')
    box.write(box.home / "notes/plain", "granted\n")
    config = f"filesystem: {{write: [~/.claude, {box.outside}], read: [~/notes, '~']}}"
    box.write(box.home / ".config/stockade/config.yaml", f"{config}\nenv: {{pass: ['*']}}")
    script = f"""
        echo "$@" $ANTHROPIC_API_KEY $CLAUDE_CONFIG_DIR
        cat ~/notes/plain ~/.claude/.cred* ~/.claude/*
        touch {box.outside}/made ~/.claude/made; ls {box.project}; exit 7
    """
    box.script(box.home / "bin/claude", script)
    env = {"ANTHROPIC_API_KEY": "key", "CLAUDE_CONFIG_DIR": box.outside}
    env["PATH"], _ = f"{box.home}/bin:/usr/bin", box.write("secret")
    done = box.stockade("login", "claude", "--", "--sso", env=env, cwd=box.home)
    assert (done.returncode, done.stdout) == (7, "auth login --sso\ngranted\n"), done.stderr
    assert "nothing has changed" in done.stderr
    assert not list(box.base.rglob("made"))


def test_the_hosts_own_and_an_earlier_inside_log_in_are_covered_and_kept(box, vendor):
    own = box.write(box.home / ".claude/.credentials.json", "own")
    state = box.write(box.home / ".claude.json", "{}")
    ok(box.sh("mkdir ~/.claude; echo earlier > ~/.claude/.credentials.json"))
    logins.log_in(box, vendor)
    assert works(box)
    assert works(box, "--write", own.parent, "--write", state)
    assert (own.read_text(), state.read_text()) == ("own", "{}")
    ok(box.stockade("login", "--remove", "claude"))
    assert ok(box.sh("cat ~/.claude/.credentials.json", *CLAUDE)) == "earlier\n"


def test_a_link_in_the_private_home_leads_to_no_file_of_the_hosts(user_box, vendor):
    box, target = user_box, user_box.write(user_box.outside / "host.json", '{"host": "canary"}')
    logins.log_in(box, vendor)
    assert works(box)
    ok(box.sh(f"ln -sf {target} ~/.claude.json"))
    done = box.sh(f"cat ~/.claude.json; {ASK}", *CLAUDE)
    assert ("canary" in done.stdout, done.stdout[-4:]) == (False, "200\n")
    assert target.read_text() == '{"host": "canary"}'


@pytest.mark.parametrize("text", ["[1]", '{"access": "REALTOKEN"}'])
def test_a_damaged_log_in_is_named_and_can_be_removed(user_box, text):
    user_box.write(user_box.state / "logins/claude.json", text)
    refused(done := user_box.run(*CLAUDE, "true"), "damaged", "stockade login claude")
    assert MARK not in done.stderr
    ok(user_box.stockade("login", "--remove", "claude"))
    ok(user_box.run(*CLAUDE, "true"))


def test_a_managed_lock_on_credentials_holds(user_box, vendor):
    box = user_box
    logins.log_in(box, vendor)
    managed = box.base / "managed"
    managed.mkdir()
    (managed / "upper/stockade").mkdir(parents=True)
    (managed / "upper/stockade/policy.yaml").write_text("locked: [credentials]\n")
    setup = f"mount -t overlay test -o lowerdir={managed}/upper:/etc /etc"
    refused(box.under_mounts(setup, "login", "claude"), "locks credentials")
    script = "env | grep LOGIN; cat ~/.claude/.credentials.json; echo ran"
    assert ok(box.under_mounts(setup, "run", *CLAUDE, "-c", script)) == "ran\n"


def test_names_help_and_a_missing_agent(user_box):
    box = user_box
    for words in (("aider",), ("--remove", "../format")):
        refused(box.stockade("login", *words), "knows no log-in")
    assert "terms" in ok(box.host(STOCKADE, "login", "--help"))
    done = box.stockade("login", "codex")
    assert (done.returncode, "not found" in done.stderr) == (125, True)
