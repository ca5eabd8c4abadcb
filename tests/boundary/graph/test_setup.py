"""`setup`: real pip installs from a registry, which the agent then cannot reach."""

import json

import pytest

from support import packages
from support.box import CANARY, STOCKADE, ok, refused
from support.graphs import agent, gives, run_graph, write_graph
from support.network import Web

INSTALL = "python3 -m pip install -q --target lib demo"


@pytest.fixture
def registry(serve):
    class Registry(Web):
        def respond(self):
            if self.path.endswith(".whl"):
                self.reply(packages.wheel("demo"), "application/zip")
            else:
                self.reply(b'<a href="/demo-1-py3-none-any.whl">demo</a>', "text/html")

    return serve(Registry)


def use(box, registry):
    config = f"[global]\nindex-url = {registry.url}/simple\ntrusted-host = api.test\n"
    box.write(box.home / ".config/pip/pip.conf", config)


def setup(script, profile=()):
    return {"run": ["sh", "-c", script], "profile": profile}


def test_the_setup_has_the_registry_and_the_agent_has_what_it_installed(user_box, registry):
    box = user_box
    use(box, registry)
    box.repository(cwd="repos/api")
    work = f"PYTHONPATH=lib python3 -c 'import demo' && ! curl -sf {registry.url}/agent"
    fix = agent(work, each="repos/*", profile={"workspace": "review"})
    write_graph(box, fix=fix | {"profile": ["python", fix["profile"]]})
    refused(box.stockade("graph", "run", "graph.yaml"), "Rule of Two")
    write_graph(box, fix=fix | {"setup": setup(INSTALL, ["python"])})
    run = run_graph(box)["fix[api]"]["run"]
    assert "/agent" not in [path for _, path, _, _ in registry.seen]
    assert not (box.project / "repos/api/lib").exists()
    assert "lib/demo" in ok(box.stockade("diff", "--stat", run))


def test_both_have_one_home_and_one_workspace(box, each_mode):
    box.repository()
    first = setup('echo "$STOCKADE_ITEM" | tee -a ~/mark >> file; git commit -qam setup')
    profile = {"workspace": "review" if each_mode else "direct"}
    work = "cat ~/mark >> file; git commit -qam agent"
    write_graph(box, fix=agent(work, each=["a"], setup=first, profile=profile))
    run = run_graph(box)["fix[a]"]["run"]
    if each_mode:
        ok(box.stockade("apply", run))
    assert (box.project / "file").read_text() == "one\na\na\n"
    assert box.git("log", "--format=%s").split() == ["agent", "setup", "first"]
    assert not list(box.state.glob("**/mark"))


def test_a_setup_has_no_credential_no_input_and_nothing_that_its_agent_is_denied(user_box, serve):
    box, model = user_box, serve(Web)
    box.write("secret")
    box.write(
        box.home / ".config/stockade/config.yaml",
        json.dumps({"extends": "claude", "env": {"pass": "ANTHROPIC_*"}}),
    )
    look = f"""
        cat secret; echo "key=${{ANTHROPIC_API_KEY:+set}}" $(ls /run/stockade/inputs)
        curl -sf {model.url}; echo
    """
    profile = {"filesystem": {"deny": "secret"}}
    write_graph(
        box, plan=agent(gives(1)), fix=agent(look, needs="plan", setup=setup(look), profile=profile)
    )
    env = {"ANTHROPIC_API_KEY": "a-real-secret", "ANTHROPIC_BASE_URL": model.url}
    shown = ok(box.stockade("graph", "run", "graph.yaml", env=env))
    said = [line[6:] for line in shown.splitlines() if line.startswith(("fix | key", "fix | hel"))]
    assert said == ["key=", "key=set plan.json", "hello"]
    assert CANARY not in shown and model.connections == 1


def test_a_failed_setup_is_tried_again_and_its_agent_never_starts(user_box):
    fix = agent("touch ran", setup=setup("echo try >> tries; exit 3"), retries=1, profile={})
    write_graph(user_box, fix=fix)
    assert run_graph(user_box, status=1)["fix"]["detail"] == "in its setup: it exited with status 3"
    assert (user_box.project / "tries").read_text() == "try\ntry\n"
    assert not (user_box.project / "ran").exists()


@pytest.mark.slow
def test_what_a_person_has_stopped_is_not_tried_again(user_box):
    box = user_box
    write_graph(box, fix=agent("true", setup=setup("echo ready; sleep 600"), retries=3))
    process = box.start(STOCKADE, "graph", "run", "graph.yaml")
    assert "fix | ready\n" in iter(process.stdout.readline, "")
    [listener] = box.state.glob("runs/*/launcher")
    ok(box.stockade("stop", listener.parent.name))
    assert "fix: failed: in its setup: stockade stop ended it" in process.communicate()[0]
