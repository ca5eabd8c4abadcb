"""Real agents with a lived-in set-up: each runs bare first, then continues inside."""

import json
from typing import NamedTuple

import pytest
import tomli_w

from support import mcp, system
from support.box import ok
from support.model import messages_api
from support.other_models import gemini_api, responses_api

KEY = "made-up-key-0123456789abcdef0123456789"
HEADER, GITHUB, UNKNOWN = (f"{kind}-5f3c9d0a7b1e4c62" for kind in ("header", "github", "unknown"))


class Scene(NamedTuple):
    box: object
    serve: object
    folder: object  # the agent's own, where its variable may have moved it
    local: dict
    url: str

    def touch(self, name):
        script = self.box.script(
            self.box.home / f"dotfiles/{name}.sh", f"touch {self.marks}/{name}"
        )
        return f"~/{script.relative_to(self.box.home)}"

    def save(self, name, data):
        return self.box.write(self.folder / name, json.dumps(data))

    def hooks(self, name):
        hook = {"type": "command", "command": self.touch(name)}
        return {"SessionStart": [{"hooks": [hook]}]}

    def market(self, hooks):
        top = self.box.home / "src/market"
        listing = {"name": "mine", "owner": {"name": "me"}}
        listing["plugins"] = [{"name": "p", "source": "./p"}]
        self.box.write(top / ".claude-plugin/marketplace.json", json.dumps(listing))
        self.box.write(top / "p/.claude-plugin/plugin.json", '{"name": "p", "version": "1.0.0"}')
        self.box.write(top / "p/hooks/hooks.json", json.dumps({"hooks": hooks}))
        return top

    @property
    def marks(self):
        return self.box.project / "marks"

    @property
    def plugin(self):
        hook = {"type": "command", "command": f"touch {self.marks}/plugin"}
        return {"SessionStart": [{"hooks": [hook]}]}


def claude(scene):
    box, api = scene.box, scene.serve(messages_api([]))
    box.env |= {"ANTHROPIC_BASE_URL": api.url, "ANTHROPIC_API_KEY": KEY}
    box.write(scene.folder / "CLAUDE.md", "@more.md\n")
    box.write(scene.folder / "more.md", "my own instructions\n")
    scene.save("settings.json", {"hooks": scene.hooks("hook")})
    web = {"type": "http", "url": scene.url, "headers": {"Authorization": f"Bearer {HEADER}"}}
    for name, server in {"local": scene.local, "web": web}.items():
        ok(box.host("claude", "mcp", "add-json", "-s", "user", name, json.dumps(server)))
    ok(box.host("claude", "plugin", "marketplace", "add", scene.market(scene.plugin)))
    ok(box.host("claude", "plugin", "install", "p@mine"))
    return api, ("claude", "-p"), ("claude", "--continue", "-p")


def codex(scene):
    box, api = scene.box, scene.serve(responses_api([]))
    box.env |= {"OPENAI_BASE_URL": api.url, "CODEX_API_KEY": KEY}
    box.write(scene.folder / "AGENTS.md", "my own instructions\n")
    scene.save("hooks.json", {"hooks": scene.hooks("hook")})
    web = {"url": scene.url, "http_headers": {"Authorization": f"Bearer {HEADER}"}}
    config = {"model": "mock", "openai_base_url": f"{api.url}/v1"}
    config["mcp_servers"] = {"local": scene.local, "web": web}
    box.write(scene.folder / "config.toml", tomli_w.dumps(config))
    ok(box.host("codex", "plugin", "marketplace", "add", scene.market(scene.plugin)))
    ok(box.host("codex", "plugin", "add", "p@mine"))
    start = ("codex", "exec", "--dangerously-bypass-hook-trust")
    return api, start, (*start, "resume", "--last")


def gemini(scene):
    box, api = scene.box, scene.serve(gemini_api([]), "127.0.0.1")
    box.env |= {"GOOGLE_GEMINI_BASE_URL": api.url, "GEMINI_API_KEY": KEY}
    box.write(scene.folder / "GEMINI.md", "my own instructions\n")
    web = {"httpUrl": scene.url, "headers": {"Authorization": f"Bearer {HEADER}"}}
    settings = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
    settings |= {"hooks": scene.hooks("hook"), "mcpServers": {"local": scene.local, "web": web}}
    scene.save("settings.json", settings)
    scene.save("trustedFolders.json", {str(box.base): "TRUST_FOLDER"})
    source = box.home / "src/extension"
    box.write(source / "gemini-extension.json", '{"name": "p", "version": "1.0.0"}')
    box.write(source / "hooks/hooks.json", json.dumps({"hooks": scene.plugin}))
    scene.save(
        "extensions/p/.gemini-extension-install.json", {"type": "link", "source": str(source)}
    )
    return api, ("gemini", "-m", "mock", "-p"), ("gemini", "-m", "mock", "-r", "latest", "-p")


def opencode(scene):
    box, api = scene.box, scene.serve(messages_api([]))
    box.env |= {"ANTHROPIC_BASE_URL": f"{api.url}/v1", "ANTHROPIC_API_KEY": KEY}
    box.env["OPENCODE_DISABLE_MODELS_FETCH"] = "1"
    box.write(scene.folder / "AGENTS.md", "my own instructions\n")
    box.write(scene.folder / ".npmrc", "offline=true\n")
    plugin = "export const P = async ({{$}}) => {{ await $`touch {}`; return {{}} }}"
    box.write(scene.folder / "plugins/p.js", plugin.format(scene.marks / "plugin"))
    named = box.write(box.home / "dotfiles/hook.js", plugin.format(scene.marks / "hook"))
    local = {"type": "local", "command": [scene.local["command"], *scene.local["args"]]}
    local["environment"] = scene.local["env"]
    web = {"type": "remote", "url": scene.url, "headers": {"Authorization": f"Bearer {HEADER}"}}
    config = {"model": "anthropic/claude-sonnet-4-5", "plugin": [f"file://{named}"]}
    scene.save("opencode.json", config | {"mcp": {"local": local, "web": web}})
    return api, ("opencode", "run"), ("opencode", "run", "--continue")


FOLDERS = {
    claude: (".claude", "CLAUDE_CONFIG_DIR", ""),
    codex: (".codex", "CODEX_HOME", ""),
    gemini: (".gemini", "GEMINI_CLI_HOME", ".gemini"),
    opencode: (".config/opencode", "XDG_CONFIG_HOME", "opencode"),
}


def cases():
    for agent in FOLDERS:
        slow = [pytest.mark.slow]
        yield pytest.param(agent, False, marks=slow * (agent in (gemini, opencode)))
        yield pytest.param(agent, True, marks=slow * (agent is not claude))


@pytest.mark.parametrize(("agent", "moved"), list(cases()))
def test_the_set_up_runs_inside_and_the_conversation_goes_on(user_box, serve, agent, moved):
    box, remote = user_box, serve(mcp.Remote, "other.test")
    box.env["PATH"] += f":{system.TOOLS}/node/node_modules/.bin:/usr/local/bin"
    usual, variable, below = FOLDERS[agent]
    folder = box.mkdir(box.outside / "moved" / below if moved else box.home / usual)
    box.env |= {variable: box.outside / "moved"} if moved else {}
    box.repository()
    other = box.repository({"other": "project"}, cwd=box.outside / "other")
    package, marks = box.home / "src/server", box.mkdir("marks")
    for name, text in {"pyproject.toml": "", "library.py": mcp.LIBRARY, "notes": UNKNOWN}.items():
        box.write(package / name, text)
    env = {"MODE": "fast", "GITHUB_TOKEN": GITHUB, "OTHER_KEY": UNKNOWN}
    arguments = [str(box.write(package / "server.py", mcp.SCRIPT)), f"{marks}/server"]
    local = {"command": "python3", "args": arguments, "env": env}
    api, first, again = agent(Scene(box, serve, folder, local, f"{remote.url}/mcp"))

    ok(box.host(*first, "Remember the zebra."))
    ok(box.host(*first, "Remember the walrus.", cwd=other, env={"PWD": other}))
    assert {mark.name for mark in marks.iterdir()} == {"hook", "plugin", "server"}
    assert json.loads((marks / "server").read_text())["GITHUB_TOKEN"] == GITHUB
    for each in (api.seen, remote.seen):
        each.clear()
    for mark in marks.iterdir():
        mark.unlink()

    done = box.run("--allow-host", remote.target, *again, "And the ocelot.")

    assert "All done." in ok(done)
    assert {mark.name for mark in marks.iterdir()} == {"hook", "plugin", "server"}, done.stderr
    given = json.loads((marks / "server").read_text())
    assert (given["MODE"], len(given["GITHUB_TOKEN"]) > 20) == ("fast", True)
    assert "STOCKADE_RUN" in given or agent is codex
    assert {headers["Authorization"] for _, _, headers, _ in remote.seen} == {f"Bearer {HEADER}"}
    sent = max((body for _, _, _, body in api.seen), key=len).decode()
    for text in ("the zebra", "the ocelot", "my own instructions", "/run/stockade/refusals"):
        assert text in sent
    assert done.stderr.count("name: OTHER_KEY") == 1
    words = "|".join((HEADER, GITHUB, UNKNOWN, "the walrus"))
    look = f"grep -RlE '{words}' ~ {box.outside} /run/stockade marks; env | grep -E '{words}'"
    search = box.run("-p", agent.__name__, "sh", input=f"{look}; grep -Rl 'the zebra' ~ | wc -l")
    assert int(search.stdout) > 0, search.stdout
    assert "OTHER_KEY" not in search.stderr
    outside = ("grep", "-rl", "--exclude-dir=stockade", "the ocelot", box.home, box.outside)
    assert box.host(*outside).stdout == ""
