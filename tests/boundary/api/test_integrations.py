"""Inspect AI, the Claude Agent SDK and the MCP client, as they come from their makers."""

import json
import re
import sys
import textwrap

import pytest

from support import system
from support.box import CANARY, STOCKADE, ok
from support.model import messages_api, tool_results
from support.network import Web

RECIPES = (system.REPOSITORY / "docs/recipes.md").read_text()
NEEDS_A_SECOND_USER = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}


def recipe(heading, language):
    return re.search(rf"(?s)## {heading}\n.*?```{language}\n(.*?)```", RECIPES)[1]


def python(box, *parts):
    head = f"import site; site.addsitedir('{system.TOOLS}/integrations')\nimport asyncio, json\n"
    script = box.write(box.outside / "script.py", head + "".join(map(textwrap.dedent, parts)))
    box.link(box.base / "bin/stockade", STOCKADE)
    env = {"PATH": f"{box.base}/bin:/usr/bin:/bin"}
    return json.loads(ok(box.host(sys.executable, script, env=env)).splitlines()[-1])


def test_inspects_conformance_checks(user_box):
    source = """
        from inspect_ai.util._sandbox import registry, self_check

        async def main():
            provider = registry.registry_find_sandboxenv("stockade")
            environments = await provider.sample_init("checks", None, {})
            checks = (getattr(self_check, name) for name in self_check.__all__)
            slow = [check for check in checks if "timeout" in check.__name__]
            failed = {}

            async def run(check):
                try:
                    await check(environments["default"])
                except Exception as error:
                    failed[check.__name__] = repr(error)

            waiting = asyncio.gather(*map(run, slow))
            for name in self_check.__all__:
                if "timeout" not in name:
                    await run(getattr(self_check, name))
            await waiting
            await provider.sample_cleanup("checks", None, environments, False)
            print(json.dumps([len(self_check.__all__), failed]))

        asyncio.run(main())
    """
    count, failed = python(user_box, source)
    assert count >= 50 and failed.keys() == NEEDS_A_SECOND_USER, failed
    assert all("UserUnsupported" in error for error in failed.values())


def test_an_evaluation_with_inspects_mock_model(user_box, serve):
    box, allowed, other = user_box, serve(Web), serve(Web, "other.test")
    secret = box.write("secret")
    [_, profile] = box.profile(f"network: {{allow: ['{allowed.target}']}}")
    line = f"""
        cat {secret}; curl -sf {other.url}; curl -sf {allowed.url}; ls /tmp/mine; touch /tmp/mine
        (sleep 1; echo late; touch survived; sleep 600) &
        cat ready; python3 sum.py > .envrc
    """
    source = f"""
        from inspect_ai import Task, eval
        from inspect_ai.dataset import Sample
        from inspect_ai.model import ModelOutput, ModelUsage, get_model
        from inspect_ai.scorer import Score, accuracy, scorer
        from inspect_ai.solver import generate, use_tools
        from inspect_ai.tool import bash
        from inspect_ai.util import sandbox

        def model(messages, tools, *_):
            if messages[-1].role == "user":
                output = ModelOutput.for_tool_call("mockllm", "bash", {{"command": {line!r}}})
            else:
                output = ModelOutput.from_content("mockllm", messages[-1].text)
            output.usage = ModelUsage()  # or it would download a tokenizer to count with
            return output

        @scorer([accuracy()])
        def written():
            async def score(state, target):
                await sandbox().exec(["sh", "-c", "until [ -e survived ]; do sleep 0.1; done"], timeout=30)
                return Score(value=await sandbox().read_file(".envrc") == target.text)
            return score

        samples = [
            Sample("Add up", target=f"{{n + n}}\\n", files={{"sum.py": f"print({{n}} + {{n}})"}}, setup="echo set up > ready")
            for n in range(3)
        ]
        task = Task(samples, solver=[use_tools(bash()), generate()], scorer=written(), sandbox=("stockade", "{profile}"))
        [log] = eval(task, get_model("mockllm/model", custom_outputs=model), display="none")
        assert log.status == "success", log.error
        said = [sample.output.completion for sample in log.samples]
        print(json.dumps([log.results.scores[0].metrics["accuracy"].value, said]))
    """  # noqa: E501
    accuracy, said = python(box, source)
    assert (accuracy, len(said), allowed.connections, other.connections) == (1, 3, 3, 0)
    for text in said:
        assert "hello" in text and "set up" in text and CANARY not in text
        assert "cannot access '/tmp/mine'" in text
    runs = json.loads(ok(box.stockade("runs", "--all", "--json")))
    assert [(run["live"], run["status"]) for run in runs] == [(False, 0)] * 3


@pytest.mark.parametrize("inside", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_the_recipe_for_the_claude_agent_sdk(user_box, serve, inside):
    box, key = user_box, "sk-ant-made-up-0123456789abcdef"
    secret = box.write(box.home / ".ssh/id_ed25519")
    box.env["UNLISTED"] = CANARY
    line = f"env > made; cat {secret} >> made"
    api = serve(messages_api([("Bash", {"command": line}), ("mcp__own__twice", {"n": 21})]))
    source = f"""
        from contextlib import nullcontext

        @claude_agent_sdk.tool("twice", "Doubles", {{"n": int}})
        async def twice(given):
            return {{"content": [{{"type": "text", "text": f"is {{given['n'] * 2}}"}}]}}

        async def main():
            options = claude_agent_sdk.ClaudeAgentOptions(
                cwd="{box.project}",
                env={{"STAGE": "it's ${{HOME}}", "ANTHROPIC_API_KEY": "{key}", "ANTHROPIC_BASE_URL": "{api.url}"}},
                mcp_servers={{"own": claude_agent_sdk.create_sdk_mcp_server("own", tools=[twice])}},
                permission_mode="bypassPermissions",
            )
            with (sandboxed if {inside} else nullcontext)(options) as inside:
                async with claude_agent_sdk.ClaudeSDKClient(inside) as client:
                    await client.query("Go")
                    last = [message async for message in client.receive_response()][-1]
            print(json.dumps(last.result))

        asyncio.run(main())
    """  # noqa: E501
    assert python(box, recipe("The Claude Agent SDK", "python"), source) == "All done."
    results = [tool_results(json.loads(body)) for *_, body in api.seen if b'"messages"' in body]
    assert "is 42" in str(max(results, key=len))
    made = (box.project / "made").read_text()
    assert "STAGE=it's ${HOME}\n" in made and "CLAUDE_CODE_ENTRYPOINT=sdk-py\n" in made
    assert (made.count(CANARY), key in made) == ((0, False) if inside else (2, True))
    assert {headers["x-api-key"] for _, path, headers, _ in api.seen if "messages" in path} == {key}


def test_the_recipe_for_a_stdio_mcp_server(user_box, serve):
    box, docs = user_box, serve(Web)
    profile = recipe("Wrapping an MCP server", "yaml").replace(
        "docs.example.com", f"'{docs.target}'"
    )
    profile += f"filesystem: {{read: [{system.TOOLS}/integrations]}}\n"
    box.write(box.home / ".config/stockade/profiles/docs-server.yaml", profile)
    server = f"""\
        #!/usr/bin/python3
        import site; site.addsitedir("{system.TOOLS}/integrations")
        import subprocess
        from mcp.server.mcpserver import MCPServer

        server = MCPServer("docs")

        @server.tool()
        def shell(line: str) -> str:
            return subprocess.getoutput(line + " </dev/null")

        server.run()
    """
    box.write(box.base / "bin/docs-mcp", server, 0o755)
    lines = [f"curl -sf {docs.url}", f"curl -sf -d x {docs.url}", f"cat {box.write('secret')}"]
    source = f"""
        import mcp

        async def main():
            declared = {recipe("Wrapping an MCP server", "json").strip()}["mcpServers"]["docs"]
            async with mcp.stdio_client(mcp.StdioServerParameters(**declared)) as streams:
                async with mcp.ClientSession(*streams) as session:
                    await session.initialize()
                    said = [await session.call_tool("shell", {{"line": n}}) for n in {lines!r}]
            print(json.dumps([each.content[0].text for each in said]))

        asyncio.run(main())
    """
    got, posted, read = python(box, source)
    assert (got, posted, "No such file" in read) == ("hello", "", True)
    assert [method for method, *_ in docs.seen] == ["GET"]
    system.until(lambda: box.events("end"))
