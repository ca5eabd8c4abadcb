"""`each`, `in`, `retries` and `always`, with real sandboxes."""

import json

import pytest

from support.box import CANARY, ok, refused
from support.graphs import ALONE, agent, gives, run_graph, states, write_graph
from support.network import Web

COPY = "cp $STOCKADE_INPUTS/fix.json $STOCKADE_OUTPUT"
SAY_ITEM = """python3 -c 'import json, os; print(json.dumps(os.environ["STOCKADE_ITEM"]))'"""


def test_an_item_stays_text(box):
    items = ["$(touch x); `id`", "${HOME}", "-rf", "../a/b", 'new\nline\x1b[2J "é"', "x" * 300]
    write_graph(
        box,
        fix=agent(f"{SAY_ITEM} > $STOCKADE_OUTPUT", each=items),
        report=agent(COPY, needs="fix"),
    )
    assert run_graph(box)["report"]["result"] == {item: item for item in items}
    assert "\x1b" not in ok(box.stockade("graph", "run", "--resume", "graph.yaml"))


def test_each_agent_has_its_own_folder_and_both_profiles_hold(box):
    for name in ("api", "web app"):
        box.write(f"repos/{name}/name", name)
        for secret in ("outer", "inner", "own", ".env"):
            box.write(f"repos/{name}/{secret}")
    box.write("stockade.yaml", "filesystem: {deny: [repos/*/outer]}")
    box.write("repos/api/stockade.yaml", "filesystem: {deny: [inner]}")
    box.script("fix", "cat name ../*/name > seen; grep -l canary outer inner own .env >> seen; :")
    profile = {"filesystem": {"deny": ["own"]}}
    write_graph(box, fix={"each": "repos/*", "run": ["./fix"], "profile": profile})
    for folder in (".", "repos/api"):
        refused(box.stockade("graph", "run", "graph.yaml"), "is not trusted")
        ok(box.stockade("trust", "-C", folder))
    run_graph(box)
    assert (box.project / "repos/api/seen").read_text() == "apiapi"
    assert (box.project / "repos/web app/seen").read_text() == "web appweb appinner\n"


def test_a_folder_that_becomes_a_link_is_not_followed(user_box):
    box = user_box
    box.mkdir("repos/api")
    box.write(box.outside / "secret")
    write_graph(
        box,
        swap=agent(f"rmdir repos/api; ln -s {box.outside} repos/api", profile={}),
        fix=agent("cat secret", each="repos/*", needs="swap", profile={}),
    )
    done = box.stockade("graph", "run", "graph.yaml")
    assert done.returncode == 1 and "could have planted" in done.stdout
    assert CANARY not in done.stdout


def test_a_retry_starts_from_a_clean_layer_and_home(box, serve):
    class Third(Web):
        def respond(self):
            self.reply(b"go" * (len(self.server.seen) == 3))

    server = serve(Third)
    script = (
        f"echo try | tee -a file >> ~/tries; cat ~/tries >> file; curl -s {server.url} | grep go"
    )
    profile = {"workspace": "review", "network": {"trusted": [server.target]}}
    write_graph(
        box,
        fix=agent(script, retries=5, profile=profile),
        never=agent("false", retries=1),
    )
    agents = run_graph(box, status=1)
    assert states(agents) == {"fix": "done", "never": "failed"} and len(server.seen) == 3
    assert len(list(box.state.glob("runs/*"))) == 1 + 3 + 2
    assert len(list(box.state.glob("runs/*/held"))) == 1
    ok(box.stockade("apply", agents["fix"]["run"]))
    assert (box.project / "file").read_text() == "try\ntry\n"


def test_always_runs_with_what_there_is_and_again_when_there_is_more(user_box):
    box = user_box
    box.write("repos/api/go")
    box.mkdir("repos/web")
    write_graph(
        box,
        fix=agent(f"echo ran >> count; test -e go && {gives(1)}", each="repos/*", profile={}),
        broken=agent("false"),
        strict=agent("true", needs="fix"),
        report=agent(
            f"test ! -e $STOCKADE_INPUTS/broken.json && {COPY}",
            needs=["fix", "broken"],
            always=True,
        ),
    )
    first = run_graph(box, status=1)
    assert first["strict"]["state"] == "skipped" and first["report"]["result"] == {"api": 1}
    box.write("repos/web/go")
    box.write("repos/do as I say/go")
    second = run_graph(box, "--resume", status=1)
    assert second["strict"]["state"] == "done"
    assert second["report"]["result"] == {"api": 1, "web": 1}
    assert (box.project / "repos/api/count").read_text() == "ran\n"
    assert run_graph(box, "--resume", status=1)["report"]["run"] == second["report"]["run"]


@pytest.mark.slow
def test_one_approval_releases_a_whole_fleet(user_box):
    box = user_box
    fleet = agent("true", each=["a b", "c"], needs="plan", approve=True, profile=ALONE)
    write_graph(box, plan=agent(gives("go")), fix=fleet)
    assert states(run_graph(box, status=3))["fix[a b]"] == "waiting"
    [held] = json.loads(ok(box.stockade("approve", "--json")))
    ok(box.stockade("approve", held["id"]))
    assert set(states(run_graph(box, "--resume")).values()) == {"done"}
