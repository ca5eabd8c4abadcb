"""What an agent's settings can and cannot bring into a sandbox."""

import json
import re
import tomllib

import pytest

from support.box import CANARY, STOCKADE, ok
from support.console import Console
from support.network import Web

CLAUDE = ("-p", "claude")
SECRET = "made-up-5f3c9d0a7b1e4c62"
SESSION = "0f8fad5b-d9cb-469f-a165-70867728950e"


def save(box, data, name=".claude/settings.json"):
    return box.write(box.home / name, json.dumps(data))


def hook(box, *commands):
    hooks = [{"type": "command", "command": command} for command in commands]
    return save(box, {"hooks": {"Stop": [{"hooks": hooks}]}})


def copy_of(box, name, *flags):
    return json.loads(ok(box.sh(f"cat ~/{name}", *CLAUDE, *flags)))


@pytest.mark.parametrize(
    "command",
    [
        "~/my\\ tools/run.sh",
        'sh "$HOME/my tools/run.sh" >> ~/log',
        """A=b bash -c 'cd /tmp && "${HOME}/my tools/run.sh"'""",
        '"${CLAUDE_CONFIG_DIR:-$HOME/.claude}/../my tools/run.sh"',
    ],
)
def test_a_script_is_readable_and_nothing_beside_it(user_box, command):
    box = user_box
    script = box.script(box.home / "my tools/run.sh", "echo ran >&2")
    box.write(box.home / "my tools/notes.sh")
    box.write(box.home / "log")
    hook(box, command)
    done = box.sh(f"{command}; echo x >> ~/my*/run.sh; cat ~/my*/* ~/log", *CLAUDE)
    assert done.stderr.startswith("ran\n") and CANARY not in done.stdout
    assert script.read_text().endswith(">&2")


def test_other_files_that_a_command_names_stay_out_and_are_named_once(box):
    names = ("tokens.sh", "key.json", "documents/a", ".ssh/run.sh", ".env.sh", "denied/run.sh")
    for name in names:
        box.write(box.home / name)
    hook(box, ". ~/tokens.sh; x --file=~/key.json ~/documents", "sh ~/.ssh/run.sh ~/.env.sh")
    first, second = (box.sh("grep -r '' ~", *CLAUDE) for _ in range(2))
    assert CANARY not in ok(first)
    for name in ("tokens.sh", "key.json", "documents"):
        assert first.stderr.count(f"--read {box.home / name}") == 1
    assert second.stderr == ""
    assert f"--read {box.home}/key.json" in "".join(
        ok(box.stockade("explain", *CLAUDE, env={"COLUMNS": 500}))
    )
    hook(box, "sh ~/denied/run.sh")
    assert CANARY in box.sh("cat ~/denied/*", *CLAUDE).stdout
    assert CANARY not in box.sh("cat ~/denied/*", *CLAUDE, "--deny", box.home / "denied").stdout


def test_settings_that_a_sandbox_could_have_written_grant_nothing(user_box, serve):
    box, site = user_box, serve(Web)
    box.write(box.home / "private.py")
    server = {"url": site.url, "headers": {"X-Key": "${WANTED}"}, "args": ["~/private.py"]}
    real = box.write(box.outside / "claude.json", json.dumps({"mcpServers": {"a": server}}))
    box.link(box.home / ".claude.json", real)
    script, env = 'cat ~/private.py; echo "[${WANTED:+set}]"', {"WANTED": SECRET}
    assert ok(box.sh(script, *CLAUDE, env=env)) == f"{CANARY}[set]\n"
    ok(box.run("--write", box.outside, "true"))
    done = box.sh(script, *CLAUDE, env=env)
    assert ok(done) == "[]\n" and "a sandbox could have written it" in done.stderr


def test_a_planted_link_in_a_hooks_place_brings_no_package_in(user_box):
    box, package = user_box, user_box.home / "private"
    box.write(package / "package.json")
    tool = box.script(package / "tool.js", "true")
    hook(box, str(box.link("hook.js", tool)))
    script, flags = f"cat {package}/package.json", (*CLAUDE, "--read", tool)
    assert box.sh(script, *flags).stdout == ""
    hook(box, str(tool))
    assert box.sh(script, *flags).stdout == CANARY


def test_a_server_allows_no_host_and_its_secret_goes_only_to_its_own(box, serve):
    own, other = serve(Web), serve(Web, "other.test")
    server = {"type": "http", "url": own.url, "headers": {"X-Key": SECRET}}
    save(box, {"mcpServers": {"a": server}}, ".claude.json")
    [reference] = copy_of(box, ".claude.json")["mcpServers"]["a"]["headers"].values()
    script = f'for url in {own.url} {other.url}; do curl -s -H "X-Key: {reference}" $url; done'
    box.sh(script, *CLAUDE)
    assert own.connections == 0
    done = box.sh(script, *CLAUDE, "--allow-host", own.target, "--allow-host", other.target)
    assert [headers["X-Key"] for _, _, headers, _ in own.seen] == [SECRET]
    assert SECRET not in done.stdout + str([dict(each[2]) for each in other.seen])


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_declaring_a_servers_variable_is_enough(user_box, serve, agent):
    box, site = user_box, serve(Web)
    save(box, {"mcpServers": {"a": {"command": "a", "env": {"A_KEY": SECRET}}}}, ".claude.json")
    box.write(box.home / ".codex/config.toml", f'mcp_servers.a.env.A_KEY = "{SECRET}"')
    assert "credentials: [{name: A_KEY, hosts: [HOST]}]" in box.run("-p", agent, "true").stderr
    profile = box.profile(f"credentials: [{{name: A_KEY, hosts: ['{site.url}']}}]")
    script = f'curl -so /dev/null -H "K: $A_KEY" {site.url}; cat ~/.claude.json ~/.codex/*.toml'
    text = box.sh(script, "-p", agent, *profile, "--allow-host", site.target).stdout
    assert site.seen[0][2]["K"] == SECRET
    if agent == "claude":
        assert json.loads(text)["mcpServers"]["a"]["env"] == {"A_KEY": "${A_KEY}"}
    else:
        assert tomllib.loads(text)["mcp_servers"]["a"] == {"env": {}, "env_vars": ["A_KEY"]}


def test_a_key_and_an_endpoint_in_the_settings_work_by_placeholder(user_box, serve):
    box, site = user_box, serve(Web)
    env = {"ANTHROPIC_BASE_URL": site.url, "ANTHROPIC_AUTH_TOKEN": SECRET, "HTTP_PROXY": "http://a"}
    save(box, {"env": env})
    assert f"--allow-host {site.target}" in box.run(*CLAUDE, "true").stderr
    assert copy_of(box, ".claude/settings.json")["env"] == {"ANTHROPIC_BASE_URL": site.url}
    script = f'curl -so /dev/null -H "Authorization: Bearer $ANTHROPIC_AUTH_TOKEN" {site.url}; env'
    assert SECRET not in ok(box.sh(script, *CLAUDE, "--allow-host", site.target))
    assert site.seen[0][2]["Authorization"] == f"Bearer {SECRET}"


def test_a_command_that_spells_a_secret_is_left_out_whole(user_box):
    box = user_box
    hook(box, "true", f"notify --token {SECRET}")
    servers = {"a": {"command": "a", "args": ["--api-key", SECRET]}, "b": {"command": "npx"}}
    save(box, {"mcpServers": servers}, ".claude.json")
    done = box.sh("grep -r '' ~", *CLAUDE)
    assert SECRET not in done.stdout + done.stderr
    assert re.findall(r"Stop.0.hooks.1|mcpServers.a|-p node", done.stderr) == [
        *("Stop.0.hooks.1", "mcpServers.a", "-p node")
    ]
    assert copy_of(box, ".claude.json") == {"mcpServers": {"b": {"command": "npx"}}}
    [group] = copy_of(box, ".claude/settings.json")["hooks"]["Stop"]
    assert group["hooks"] == [{"type": "command", "command": "true"}]


def test_answers_come_along_and_the_account_and_other_projects_do_not(box):
    trusted = {"hasTrustDialogAccepted": True}
    projects = {str(box.project): trusted, str(box.outside): trusted}
    projects[str(box.base)] = trusted | {"history": [CANARY]}
    state = {"theme": "dark", "oauthAccount": {"email": CANARY}, "projects": projects}
    save(
        box, state | {"customApiKeyResponses": {"approved": [SECRET[-20:], CANARY]}}, ".claude.json"
    )
    done = box.sh(
        "echo $ANTHROPIC_API_KEY; cat ~/.claude.json", *CLAUDE, env={"ANTHROPIC_API_KEY": SECRET}
    )
    placeholder, _, text = ok(done).partition("\n")
    assert json.loads(text) == {
        "theme": "dark",
        "projects": {str(box.project): trusted, str(box.base): trusted},
        "customApiKeyResponses": {"approved": [placeholder[-20:]]},
    }


def test_what_the_agent_saved_outlasts_the_users_changes(box):
    own = """echo '{"mine": 1, "theme": "light"}' > ~/.claude.json"""
    ok(box.sh(f"mkdir ~/.claude; echo learnt > ~/.claude/CLAUDE.md; {own}"))
    save(box, {"editorMode": "vim", "verbose": True}, ".claude.json")
    box.write(box.home / ".claude/CLAUDE.md", "first")
    assert len(copy_of(box, ".claude.json")) == 4
    save(box, {"editorMode": "emacs"}, ".claude.json")
    box.write(box.home / ".claude/CLAUDE.md", "second")
    assert copy_of(box, ".claude.json") == {"mine": 1, "theme": "light", "editorMode": "emacs"}
    text = ok(box.sh("cat ~/.claude/CLAUDE.md", *CLAUDE))
    assert re.findall("first|second|learnt|^# This", text, re.M) == ["second", "# This", "learnt"]


def conversation(box, name, text, cwd=None):
    folder = box.home / ".claude/projects" / re.sub(r"[^A-Za-z0-9]", "-", str(box.project))
    return box.write(folder / name, json.dumps({"cwd": str(cwd or box.project), "t": text}) + "\n")


def test_a_conversation_follows_the_host_until_it_is_continued_inside(box):
    def seen(*flags):
        found = box.sh("cat ~/.claude/projects/*/*", *CLAUDE, *flags).stdout.splitlines()
        return [json.loads(line)["t"] for line in found]

    conversation(box, "a.jsonl", "a1")
    kept = conversation(box, "b.jsonl", "b1")
    conversation(box, "c.jsonl", "a namesake's", cwd=f"{box.base}-project")
    ok(box.sh("""echo '{"t": "inside"}' >> $(echo ~/.claude/projects/*/b.jsonl)""", *CLAUDE))
    assert "inside" not in kept.read_text()
    conversation(box, "a.jsonl", "a2")
    conversation(box, "b.jsonl", "b2")
    assert seen() == ["a2", "b1", "inside"]
    assert seen("--deny", box.home / ".claude/projects") == ["b1", "inside"]
    assert seen("--home", "temporary") == ["a2", "b2"]
    assert seen("--home", "shared:all") == []


@pytest.mark.parametrize("name", [".claude.json", ".claude/CLAUDE.md", ".claude/projects"])
def test_a_link_in_the_private_home_is_neither_read_nor_written(box, name):
    target = box.write(box.outside / "file", json.dumps({"a": CANARY}))
    place = box.outside if name.endswith("projects") else target
    ok(box.sh(f"mkdir ~/.claude; ln -s {place} ~/{name}"))
    save(box, {"theme": "dark"}, ".claude.json")
    conversation(box, "a.jsonl", "a")
    assert CANARY not in ok(box.sh("grep -r '' ~", *CLAUDE))
    assert [(each, each.read_text()) for each in box.outside.iterdir()] == [
        (target, json.dumps({"a": CANARY}))
    ]


def test_the_summary_has_the_line_that_continues_the_conversation(user_box):
    box = user_box
    folder = "~/.claude/projects/a"
    box.stub("claude", f'[ -n "$1" ] || exit 0; mkdir -p {folder}; touch {folder}/{SESSION}.jsonl')
    console = Console(
        box,
        "sh",
        "-c",
        f"{STOCKADE} run --env A=b claude 'a b'; echo; {STOCKADE} run claude; echo end",
    )
    console.expect(f"stockade run --env A=b claude --resume {SESSION}\r")
    assert "continue" not in console.expect("(?s).*end")[0]
