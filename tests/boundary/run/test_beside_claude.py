"""Saves, pulls and checkouts on the host, beside the real Claude Code while it waits for input."""

import json
import subprocess
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from support import helpers, system
from support.box import STOCKADE, ok
from support.claude import installed
from support.console import Console
from support.model import messages_api

TEAM_FILES = (".mcp.json", ".vscode/launch.json", ".envrc")


@pytest.fixture
def claude(user_box, request):
    if not request.config.option.full:
        pytest.skip("it needs an idle machine; pass --full")
    yield from installed(user_box)


def wait_until_idle(launcher):
    """It writes to its home for some seconds after its start."""

    def stored():
        found = system.descendants(launcher.pid)
        pids = [pid for pid, (_, name) in found.items() if "claude" in name]
        return [system.run("grep", "^write_bytes", f"/proc/{pid}/io") for pid in pids[:1]]

    before = None
    while (now := stored()) != before or not now:
        assert launcher.poll() is None
        before = now
        time.sleep(6)


@pytest.mark.parametrize("terminal", [True, False], ids=["terminal", "none"])
def test_no_run_ends_and_no_file_is_lost(user_box, claude, serve, terminal):
    box, rounds = user_box, 100
    team = box.repository({".gitignore": ".env\n.env.*\n"}, cwd=box.outside / "team")
    box.git("clone", team, ".")
    box.git("branch", "old")
    box.write(".env", "old")
    box.env["ANTHROPIC_BASE_URL"] = serve(messages_api([])).url
    trusted = {str(box.project): {"hasTrustDialogAccepted": True}}
    settings = json.dumps({"hasCompletedOnboarding": True, "projects": trusted})
    ok(box.sh("cat > ~/.claude.json", input=settings))
    if terminal:
        console = Console(box, STOCKADE, "run", "claude", TERM="xterm-256color")
        console.expect("recommended")  # it asks whether to use the key
        time.sleep(1)
        for key in ("\x1b[A", "\r"):
            console.type(key)
            time.sleep(0.3)
        console.expect("❯\xa0")  # noqa: RUF001
        launcher = console.process
    else:
        formats = ("--input-format", "stream-json", "--output-format", "stream-json", "--verbose")
        launcher = box.start(STOCKADE, "run", "claude", "-p", *formats, stdin=subprocess.PIPE)
    wait_until_idle(launcher)

    [agent] = (p for p, (_, name) in system.descendants(launcher.pid).items() if "claude" in name)

    questions = []

    def watched(path):
        """Without evidence, bytes that the user once checked out stay, watched for any change."""
        [watcher] = helpers.named(launcher.pid, "watcher")
        with suppress(FileNotFoundError):
            marks = "".join(each.read_text() for each in Path(f"/proc/{watcher}/fdinfo").iterdir())
            return f" ino:{path.stat().st_ino:x} " in marks

    def covered(number, names, *, again):
        if terminal and (asked := console.find(r"stockade: paused\. ([^\n]*)\[y/n\]")):
            questions.append(asked[1])  # even an idle agent stores something now and then
            time.sleep(0.7)
            console.type("y")
        assert (number, box.events("end")) == (number, [])
        mounts = Path(f"/proc/{agent}/mountinfo").read_text().split()
        bare = [name for name in names if f"{box.project}/{name}" not in mounts]
        return all(again and name in TEAM_FILES and watched(box.project / name) for name in bare)

    for number in range(rounds):
        box.write(box.outside / "draft", f"KEY={number}").rename(box.project / ".env")
        box.write(f".env.{number}")
        for name in TEAM_FILES:
            box.write(team / name, f'{{"round": {number}}}')
        box.git("add", "-A", cwd=team)
        box.git("commit", "-m", "more", cwd=team)
        for command in (("pull",), ("checkout", "old"), ("checkout", "main")):
            box.git(*command)
            names = (".env", f".env.{number}", *(() if "old" in command else TEAM_FILES))
            system.until(partial(covered, number, names, again="main" in command))
            assert box.git("status", "-s") == ""
            time.sleep(
                number % 3 * 0.1
            )  # a file may come back at once, or after its cover has gone
    launcher.terminate()
    launcher.wait(20)
    assert box.git("status", "-s") == ""
    assert len(box.events("quarantine")) <= len(questions) <= 5, questions
    for name in TEAM_FILES:
        assert json.loads((box.project / name).read_text()) == {"round": rounds - 1}
