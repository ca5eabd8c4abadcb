import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import stockade
from support.box import CANARY, ok
from support.graphs import agent, run_graph, write_graph
from support.network import Web


def test_run_from_threads_lists_what_was_refused(box, serve):
    allowed, other = serve(Web), serve(Web, "other.test")
    profile = {"network": {"allow": [allowed.target]}, "filesystem": {"read": [box.outside]}}
    sandbox = stockade.Sandbox([profile], workspace=box.project)

    def run(number):
        argv = ["sh", "-c", f"cat; curl -sf {other.url} {allowed.url}; exit {number}"]
        return sandbox.run(argv, input=f"{number}\n", capture_output=True, text=True)

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(run, [0, 1, 2, 3, 4, 125]))
    for result in results:
        assert (result.stdout, result.stderr) == (f"{result.returncode}\nhello\n", "")
        assert [(r.kind, r.subject) for r in result.refused] == [("network", other.target)]
    assert len({result.run_id for result in results}) == 6
    [planted] = sandbox.run(["touch", ".mcp.json"]).refused
    assert (planted.kind, planted.subject) == ("file", f"{box.project}/.mcp.json")


def test_errors(box):
    bad = stockade.Sandbox([{"network": {"alow": []}}], box.project)
    for call in (bad.run, bad.popen):
        with pytest.raises(stockade.StockadeError, match=r"profiles\[0\].*alow") as caught:
            call(["touch", "marker"])
        assert "allow" in caught.value.hint
    assert not (box.project / "marker").exists()
    sandbox = stockade.Sandbox(workspace=box.project)
    with pytest.raises(subprocess.CalledProcessError):
        sandbox.run(["false"], check=True)
    with pytest.raises(subprocess.TimeoutExpired):
        sandbox.run(["sleep", "600"], timeout=0.2)
    box.git("init")
    with pytest.raises(stockade.StockadeError, match="another config"):
        sandbox.run(["touch", ".git/commondir"])


def test_popen_and_explain(box):
    sandbox = stockade.Sandbox(["claude", box.profile("filesystem: {deny: a}")[1]], box.project)
    with sandbox.popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(b"line\n")
        process.stdin.flush()
        assert process.stdout.readline() == b"line\n"
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
    assert [sandbox.explain(s).verdict for s in ("a", "api.anthropic.com")] == ["hidden", "allowed"]


def test_an_ordinary_users_program_in_a_hostile_folder(user_box):
    user_box.write("json.py", f"print('{CANARY}')")
    program = user_box.write(
        user_box.outside / "main.py", "import stockade; stockade.Sandbox().run(['id', '-u'])"
    )
    assert ok(user_box.host(sys.executable, program)) == f"{user_box.uid}\n"


def test_the_command_starts_in_cwd(box):
    sandbox, sub = stockade.Sandbox(workspace=box.project), box.mkdir("sub")
    script = ["sh", "-c", "pwd; touch ../made"]
    assert sandbox.run(script, cwd=sub, capture_output=True, text=True).stdout == f"{sub}\n"
    assert (box.project / "made").exists()
    with pytest.raises(stockade.StockadeError, match="outside the workspace"):
        sandbox.run(["pwd"], cwd=box.outside)


def test_a_review_that_changes_nothing_is_not_held(box, kind):
    box.repository()
    review = {"workspace": "review"}
    sandbox = stockade.Sandbox([review], box.project)
    sandbox.run(["true"], check=True)
    assert sandbox.popen(["true"]).wait() == 0
    ok(box.stockade("learn", "--review", "true"))
    write_graph(box, a=agent("true", profile=review))
    run_graph(box)
    changed = sandbox.run(["touch", "new"], check=True)
    runs = json.loads(ok(box.stockade("runs", "--json")))
    assert [run["id"] for run in runs if run["held"]] == [changed.run_id]


def test_an_internal_error_is_not_the_commands_status(box):
    broken = """
        import json
        def dumps(value, real=json.dumps, **options):
            if isinstance(value, dict) and value.get("event") == "end":
                raise RuntimeError("planted")
            return real(value, **options)
        json.dumps = dumps
    """
    box.write(box.outside / "sitecustomize.py", broken)
    sandbox, env = stockade.Sandbox(workspace=box.project), box.env | {"PYTHONPATH": box.outside}
    assert sandbox.popen(["touch", "ran"], env=env).wait() == 125
    assert (box.project / "ran").exists()
    with pytest.raises(stockade.StockadeError, match="internal error") as caught:
        sandbox.run(["true"], env=env)
    assert "planted" in caught.value.hint


def test_any_text_can_be_passed_unchanged(box):
    text = "${HOME} ${UNSET?} $${HOME} $HOME $$ ${ {{KEY}}\n"
    profile = {"env": {"set": {"PROMPT": text.replace("${", "$${")}}}
    sandbox = stockade.Sandbox(profiles=[profile], workspace=box.project)
    assert sandbox.run(["printenv", "PROMPT"], capture_output=True, text=True).stdout == f"{text}\n"
