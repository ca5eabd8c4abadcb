"""`graph run --ray`, on real Ray nodes with state folders of their own."""

import json
import signal

import pytest

from support import system
from support.box import CANARY, STOCKADE, USER, ok, refused, snapshot
from support.cluster import HEAD, SECRET, Cluster, third_network
from support.graphs import ALONE, agent, gives, run_graph, states, write_graph
from support.network import Web

pytestmark = pytest.mark.slow
REVIEW = {"workspace": "review"}


@pytest.fixture(scope="module")
def apart(network):
    with third_network(network) as namespace:
        yield namespace


@pytest.fixture(scope="module")
def cluster(apart):
    with Cluster(apart, USER) as started:
        yield started


@pytest.fixture
def driver(user_box, cluster):
    return cluster.admit(user_box)


def on_ray(box, cluster, *flags, status=0):
    return run_graph(box, "--ray", cluster.address, *flags, status=status)


def start(box, cluster):
    return box.start(STOCKADE, "graph", "run", "--ray", cluster.address, "--json", "graph.yaml")


def sleeping(cluster):
    """The nodes on which an agent has come to its `sleep`."""
    return [n for n in cluster.nodes.values() if "sleep" in {c for _, c in n.family().values()}]


def sandbox_of(node):
    family = node.family()
    keeper = next(parent for parent, name in family.values() if name == "stockade-keep")
    return [keeper, *system.descendants(keeper)]


def test_as_root_and_only_with_a_token(apart, root_box):
    box = root_box
    box.repository()
    write_graph(box, fix=agent("echo two > file", profile=REVIEW))
    with Cluster(apart, 0, nodes=["far"]) as cluster:
        ok(box.stockade("apply", on_ray(cluster.admit(box), cluster)["fix"]["run"]))
    assert (box.project / "file").read_text() == "two\n"
    with Cluster(apart, 0, nodes=[], mode="disabled") as cluster:
        done = cluster.admit(box).stockade("graph", "run", "--ray", cluster.address, "graph.yaml")
    refused(done, "RAY_AUTH_MODE=token")


WORK = """
    set -e; cat ~/installed >> file; cat .env secret > seen || true
    git rm -q gone; git mv old new; git commit -qam "by $STOCKADE_ITEM"
    rm -r tree; mkdir tree; echo again > tree/kept; rm swap; mkdir -p swap/in; chmod +x draft
    ln -s /etc/passwd link; printf x > "$(printf 'odd \\n\\377')"; echo staged > s; git add s
    git config --get-regexp '^remote' >> seen || true; git config core.pager less
    echo true > $STOCKADE_OUTPUT
"""


def lived_in(box, folder):
    files = {name: name for name in ("gone", "old/a", "tree/kept", "tree/deep/lost", "swap")}
    top = box.repository(files | {"secret": "public at first"}, cwd=f"{folder}/plain")
    box.git("remote", "add", "origin", f"https://me:{CANARY}@api.test/app.git", cwd=top)
    main = box.repository(files | {"secret": "public at first"}, cwd=box.outside / folder)
    box.git("worktree", "add", "-q", "-b", "work", box.project / folder / "work tree", cwd=main)
    for name in ("plain", "work tree"):
        for hidden in ("secret", ".env"):
            box.write(f"{folder}/{name}/{hidden}")
        box.write(f"{folder}/{name}/draft", "not committed")


def test_work_on_a_node_comes_back_as_it_would_be_here(driver, cluster, kind):
    box = driver
    box.write(box.home / ".config/stockade/config.yaml", "filesystem: {deny: [secret]}")
    box.script("work", WORK)
    box.write("profiles/review.yaml", "workspace: review")
    for folder, flags in (("here", ()), ("there", ("--ray", cluster.address))):
        lived_in(box, folder)
        setup = {"run": ["sh", "-c", "echo installed > ~/installed"]}
        fix = {"each": f"{folder}/*", "run": ["./work"], "setup": setup, "output": "flag.json"}
        report = agent("cp $STOCKADE_INPUTS/fix.json $STOCKADE_OUTPUT", needs="fix")
        write_graph(box, fix=fix | {"profile": "profiles/review.yaml"}, report=report)
        before = snapshot(box.project / folder)
        agents = run_graph(box, *flags)
        assert agents["report"]["result"] == {"plain": True, "work tree": True}
        assert snapshot(box.project / folder) == before
        for name in ("fix[plain]", "fix[work tree]"):
            run = agents[name]["run"]
            assert "+installed" in ok(box.stockade("diff", run))
            assert ok(box.stockade("log", "--json", run)).count(f'"run": "{run}"') >= 4
            ok(box.stockade("apply", "--protected", run))
    for name in ("plain", "work tree"):
        here, there = box.project / "here" / name, box.project / "there" / name
        assert snapshot(there, skip=[".git"]) == snapshot(here, skip=[".git"])
        for command in (("status", "-s"), ("log", "--format=%s %T %ae"), ("config", "-l")):
            assert box.git(*command, cwd=there) == box.git(*command, cwd=here)
    for node in cluster.nodes.values():
        assert list(node.state.glob("runs/*/audit.jsonl"))
        assert not [*node.state.glob("runs/*/held"), *node.home.glob(".cache/stockade/ray/*/*")]


def test_secrets_stay_where_they_are_and_ray_is_out_of_reach(driver, cluster, serve):
    box, server = driver, serve(Web)
    box.repository({"visible": "travels-1d9c"})
    box.write(".env")
    box.git("remote", "add", "origin", f"https://me:{CANARY}@api.test/app.git")
    ports = [cluster.address, *(f"{n.address}:{n.ports + 1}" for n in cluster.nodes.values())]
    script = f"""
        curl -s -H "Authorization: Bearer $KEY" {server.url}; echo; env | grep ^RAY_
        cat ~/.ray/auth_token; for port in {" ".join(ports)}; do curl -s http://$port; done
        echo new > file; echo x > .git/hooks/pre-push; sleep 2
    """
    hosts = [server.url, *(f"{port.partition(':')[0]}:*" for port in ports)]
    profile = {"network": {"trusted": hosts}, "env": {"pass": "RAY_*"}}
    profile |= {"credentials": [{"name": "KEY", "hosts": [server.url]}]}
    write_graph(box, fix=agent(script, profile=profile))
    process = start(box, cluster)
    [node] = system.until(lambda: sleeping(cluster), 60)
    raylet = next(pid for pid, (_, name) in cluster.head.family().items() if name == "raylet")
    stores = f"find /proc/{raylet}/fd -lname '*plasma*'"
    places = [node.home / ".cache", cluster.temporary.base, *system.run("sh", "-c", stores).split()]

    def found(text):
        return [
            p for p in places if not box.host("grep", "-rqs", "-Dskip", text, p, user=0).returncode
        ]

    assert found("travels-1d9c") == [places[0], *places[2:]] and places[2:]
    assert not found(CANARY) and not found(SECRET)
    out, said = process.communicate()
    assert process.returncode == 0 and "held for review" in said, said
    assert server.seen[0][2]["Authorization"] == f"Bearer {SECRET}"
    assert not found(SECRET) and cluster.token not in said and "RAY_" not in said
    [run] = (each["run"] for each in json.loads(out)["agents"])
    logged = map(json.loads, ok(box.stockade("log", "--json", run)).splitlines())
    denied = {event["host"] for event in logged if event.get("decision") == "deny"}
    assert denied == {HEAD, *(each.address for each in cluster.nodes.values())}
    assert "--protected" in box.stockade("apply", run).stderr
    assert (box.project / "file").read_text() == "new\n"
    assert not (box.project / ".git/hooks/pre-push").exists()


def test_each_node_keeps_its_own_policy_and_may_not_widen_the_plan(driver, cluster, serve):
    box, server = driver, serve(Web)
    near, far = cluster.nodes.values()
    config = near.write(near.home / ".config/stockade/config.yaml", "network: {allow: other.test}")
    far.policy.write_text("network: {deny: api.test}\n")
    profile = {**ALONE, "network": {"trusted": [server.url]}}
    write_graph(box, fix=agent(f"sleep 3; curl -sf {server.url}", each=[1, 2], profile=profile))
    try:
        details = {each["detail"] for each in on_ray(box, cluster, status=1).values()}
        config.unlink()
        assert server.connections == 0
        assert any("wider" in text and "the host other.test" in text for text in details), details
        assert sorted(states(on_ray(box, cluster, status=1)).values()) == ["done", "failed"]
        assert server.connections == 1
    finally:
        config.unlink(missing_ok=True)
        far.policy.write_text("version: 1\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "crash"])
def test_ending_the_driver_ends_its_sandboxes_and_loses_no_result(driver, cluster, number):
    box = driver
    slow = agent("test -e go || sleep 600", needs="first", profile=REVIEW)
    last = agent("true", needs="slow", approve=True)
    write_graph(box, first=agent(gives(1)), slow=slow, last=last)
    process = start(box, cluster)
    [node] = system.until(lambda: sleeping(cluster), 60)
    family, runs = sandbox_of(node), {path.name for path in box.state.glob("runs/*")}
    process.send_signal(number)
    assert process.wait() == (130 if number == signal.SIGINT else -number)
    box.wait_until_gone(family)
    system.until(lambda: not list(node.home.glob(".cache/stockade/ray/*/*")))
    box.write("go")
    agents = on_ray(box, cluster, "--resume", status=3)
    assert agents["first"]["run"] in runs and agents["slow"]["state"] == "done"
    if number == signal.SIGINT:
        ok(box.stockade("approve", agents["last"]["detail"].split()[-1]))
        on_ray(box, cluster, "--resume")


def test_a_wrong_token_or_address_is_refused(driver, cluster):
    write_graph(driver, fix=agent("true"))
    run = ("graph", "run", "graph.yaml", "--ray")
    refused(driver.stockade(*run, f"{HEAD}:9"), "cannot reach")
    refused(driver.stockade(*run, HEAD), "HOST:PORT")
    refused(driver.stockade(*run, cluster.address, env={"PYTHONPATH": None}), "stockade[ray]")
    driver.write(driver.home / ".ray/auth_token", "wrong")
    refused(driver.stockade(*run, cluster.address), "cannot use Ray", "token")


def test_a_lost_nodes_agent_runs_again_elsewhere(driver, cluster):
    """The last to use the cluster."""
    box = driver
    slow = agent("sleep 4; echo once >> file", needs="first", profile=REVIEW)
    write_graph(box, first=agent(gives(1)), slow=slow)
    process = start(box, cluster)
    [node] = system.until(lambda: sleeping(cluster), 60)
    everything, family = node.family(), sandbox_of(node)
    launchers = {*family, everything[family[0]][0]}
    node.kill(spare=launchers)
    box.wait_until_gone(launchers)
    out, said = process.communicate()
    assert process.returncode == 0, said
    first, slow = json.loads(out)["agents"]
    assert first["result"] == 1
    ok(box.stockade("apply", slow["run"]))
    assert (box.project / "file").read_text() == "once\n"
