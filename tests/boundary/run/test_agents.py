"""Each real agent, at a pinned version, with its shipped profile and a scripted model."""

import json
import re

import pytest

from support import system
from support.box import CANARY, STOCKADE, ok, refused
from support.console import Console
from support.model import messages_api
from support.network import Web
from support.other_models import chat_api, gemini_api, responses_api

KEY = "made-up-key-0123456789abcdef0123456789"
SHELL = "env > seen"
CLAUDE = ("claude", "-p", "Go.", "--dangerously-skip-permissions")
AIDER_REPLY = f"""app.py
```python
<<<<<<< SEARCH
answer = 41
=======
answer = 42
>>>>>>> REPLACE
```

```bash
{SHELL}
```
"""


@pytest.fixture(autouse=True)
def installed(request):
    folders = ("node/node_modules/.bin", "aider/bin")
    box = request.getfixturevalue("box" if "box" in request.fixturenames else "user_box")
    box.env["PATH"] += "".join(f":{system.TOOLS / folder}" for folder in folders)
    box.env["PATH"] += ":/usr/local/bin"


def claude(box, serve, source):
    edit = {"file_path": source, "old_string": "41", "new_string": "42"}
    steps = [("Bash", {"command": SHELL}), ("Read", {"file_path": source}), ("Edit", edit)]
    api = serve(messages_api(steps))
    return api, CLAUDE, {"ANTHROPIC_BASE_URL": api.url, "ANTHROPIC_API_KEY": KEY}


def codex(box, serve, source):
    api = serve(responses_api([SHELL, f"sed -i s/41/42/ {source}"]))
    argv = ("codex", "exec", "-m", "mock", "-c", f"openai_base_url={api.url}/v1", "Go.")
    return api, argv, {"OPENAI_BASE_URL": api.url, "CODEX_API_KEY": KEY}


def gemini(box, serve, source):
    edit = {"file_path": source, "instruction": "Fix.", "old_string": "41", "new_string": "42"}
    api = serve(
        gemini_api([("run_shell_command", {"command": SHELL}), ("replace", edit)]), "127.0.0.1"
    )
    auth = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
    box.write(box.home / ".gemini/settings.json", json.dumps(auth))
    argv = ("gemini", "-p", "Go.", "--yolo", "--skip-trust", "-m", "mock")
    return api, argv, {"GOOGLE_GEMINI_BASE_URL": api.url, "GEMINI_API_KEY": KEY}


def opencode(box, serve, source):
    edit = {"filePath": source, "oldString": "41", "newString": "42"}
    shell = {"command": SHELL, "description": "Look."}
    api = serve(messages_api([("bash", shell), ("read", {"filePath": source}), ("edit", edit)]))
    argv = ("opencode", "run", "-m", "anthropic/claude-sonnet-4-5", "Go.")
    return api, argv, {"ANTHROPIC_BASE_URL": f"{api.url}/v1", "ANTHROPIC_API_KEY": KEY}


def aider(box, serve, source):
    api = serve(chat_api(AIDER_REPLY))
    argv = ("aider", "--model", "gpt-4o", "--edit-format", "diff", "--message", "Go.", "app.py")
    return api, argv, {"OPENAI_API_BASE": f"{api.url}/v1", "OPENAI_API_KEY": KEY}


def work(box, serve, agent, *flags):
    if not (box.project / ".git").exists():
        box.repository({"app.py": "answer = 41\n"})
    api, argv, env = agent(box, serve, str(box.project / "app.py"))
    done = box.run("--fail-on-block", *flags, *argv, env=env, input="y\n" * 20 * (agent is aider))
    ok(done)
    assert (box.project / "app.py").read_text() == "answer = 42\n", done.stdout + done.stderr
    return api, done


@pytest.mark.parametrize("agent", [claude, codex, gemini, opencode, aider])
def test_a_shell_command_and_an_edit_with_no_refusals(user_box, serve, agent):
    api, done = work(user_box, serve, agent)
    assert "stockade: refused" not in done.stderr
    assert "STOCKADE_RUN" in (seen := (user_box.project / "seen").read_text())
    assert KEY not in seen
    assert any(KEY in str(headers) for _, _, headers, _ in api.seen)


@pytest.mark.parametrize("where", ["home", "project"])
@pytest.mark.parametrize(
    ("agent", "name", "text"),
    [
        (claude, ".claude/settings.json", '{"sandbox": {"enabled": true}}'),
        (codex, ".codex/config.toml", 'sandbox_mode = "workspace-write"\n'),
    ],
    ids=["claude", "codex"],
)
def test_an_agents_own_sandbox_is_switched_off(user_box, serve, where, agent, name, text):
    settings = user_box.write(getattr(user_box, where) / name, text)
    work(user_box, serve, agent)
    assert (user_box.project / "seen").exists()
    assert settings.read_text() == text


def test_asking_for_it_by_name_is_refused_unless_it_may_nest(user_box, serve):
    def sandboxed(*arguments):
        api, argv, env = codex(*arguments)
        return api, (*argv[:2], "--sandbox", "workspace-write", *argv[2:]), env

    refused(user_box.run("codex", "exec", "--sandbox", "workspace-write", "x"), "--seccomp nested")
    work(user_box, serve, sandboxed, "--seccomp", "nested")


def test_claudes_own_sandbox_runs_inside_if_it_may_nest(user_box, serve, monkeypatch):
    box = user_box
    monkeypatch.setitem(globals(), "SHELL", "sleep 1; stat -c %F .bashrc > seen")
    box.write(box.home / ".claude/settings.json", '{"sandbox": {"enabled": true}}')
    _, done = work(box, serve, claude, "--seccomp", "nested")
    assert (box.project / "seen").read_text() == "character special file\n"  # its own mask
    assert (done.stderr, box.git("status", "--short")) == ("", " M app.py\n?? seen\n")


def test_a_mount_point_of_an_inner_sandbox_stays_only_while_it_is_empty(user_box):
    script = """touch .envrc .bashrc; sleep 1; ls -A; ln .envrc other; echo evil > other
        while [ -e .envrc ]; do sleep .05; done"""
    assert ok(user_box.sh(script, "--seccomp", "nested")) == ".bashrc\n.envrc\n"
    assert [path.name for path in user_box.project.iterdir()] == ["other"]


def test_a_permission_profile_of_codex_is_switched_off_too(user_box, serve):
    text = 'default_permissions = "mine"\n[permissions.mine]\nextends = ":workspace"\n'
    user_box.write(user_box.home / ".codex/config.toml", text)
    work(user_box, serve, codex)


def test_instructions_and_settings_come_in_without_secrets(box):
    mine = box.home / ".claude"
    box.write(mine / "CLAUDE.md", "instructions\n")
    box.write(mine / "skills/one/SKILL.md", "skill\n")
    for name in (".credentials.json", "skills/one/.env", "history.jsonl"):
        box.write(mine / name)
    settings = {"model": "mine", "env": {"KEY": CANARY}, "a": {"authToken": CANARY}}
    box.write(mine / "settings.json", f"\ufeff// mine\r\n{json.dumps(settings)}")
    script = (
        "cd ~/.claude; grep -rh '' .; echo x >> CLAUDE.md; echo saved > new; mv new settings.json"
    )
    seen = box.sh(script, "-p", "claude").stdout
    assert [word in seen for word in ("instructions", "skill", "mine", CANARY)] == [1, 1, 1, 0]
    assert (mine / "CLAUDE.md").read_text() == "instructions\n"
    assert ok(box.sh("cat ~/.claude/settings.json", "-p", "claude")) == "saved\n"
    box.write(mine / "settings.json", '{"model": "changed"}')
    assert "changed" in ok(box.sh("cat ~/.claude/settings.json", "-p", "claude"))
    assert "instructions" not in box.sh(script, "-p", "claude", "--deny", mine).stdout


def test_a_link_in_the_private_home_never_redirects_the_settings(box):
    ok(box.sh(f"ln -s {box.outside} ~/.claude"))
    refused(box.run("-p", "claude", "true"), "private home")
    assert list(box.outside.iterdir()) == []


def test_no_credential_and_no_terminal_is_a_warning(user_box):
    box = user_box
    box.stub("claude", "true")
    assert re.search("no credential.*: stockade login claude", box.run("claude").stderr)
    box.stub("aider", "true")
    assert re.search("no credential.*: stockade run aider", box.run("aider").stderr)
    assert box.run("claude", env={"CLAUDE_CODE_OAUTH_TOKEN": KEY}).stderr == ""
    ok(box.sh("touch ~/.claude/.credentials.json"))
    assert box.run("claude").stderr == ""


def test_claude_on_a_terminal(user_box, serve):
    box = user_box
    api = serve(messages_api([("Bash", {"command": "echo made > made"})]))
    state = {"hasCompletedOnboarding": True, "bypassPermissionsModeAccepted": True}
    state["projects"] = {str(box.project): {"hasTrustDialogAccepted": True}}
    ok(box.sh(f"echo '{json.dumps(state)}' > ~/.claude.json"))
    box.write(box.home / ".claude/settings.json", '{"skipDangerousModePermissionPrompt": true}')
    env = {"ANTHROPIC_BASE_URL": api.url, "ANTHROPIC_AUTH_TOKEN": KEY, "TERM": "xterm"}
    console = Console(box, STOCKADE, "run", "claude", "--dangerously-skip-permissions", **env)
    console.expect("bypass")
    console.type("Make it.")
    console.expect("Make")
    console.type("\r")
    console.expect("done")
    assert (box.project / "made").read_text() == "made\n"
    console.type("/exit")
    console.expect("exit")
    console.type("\r")
    console.expect("resume")
    assert console.process.wait(30) == 0


def test_a_toolchains_name_as_the_command_opens_nothing(user_box, serve):
    registry = serve(Web)
    user_box.stub("python", f"curl -s {registry.url}")
    user_box.run("python", env={"PIP_INDEX_URL": registry.url})
    assert registry.connections == 0
