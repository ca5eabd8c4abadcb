"""The git gate over SSH, with real git, ssh and sshd."""

import base64
import json
import os
from contextlib import ExitStack

import pytest

from support import forges, helpers, memory, system
from support.box import ok, refused
from support.forges import SEARCH, SshForge

NOTES = "The merger with Initech closes on the ninth of March.\n"
SSH = "$GIT_SSH_COMMAND git@api.test"


@pytest.fixture
def forge(request, network):
    box = request.getfixturevalue("box" if "box" in request.fixturenames else "user_box")
    with ExitStack() as stack:
        yield SshForge(box, network, stack)


def test_one_repository_and_the_listed_branches_with_no_key_inside(box, forge):
    before = forge.refs(), forge.refs("other")
    box.write("large", os.urandom(3_000_000))
    box.write(box.home / ".ssh/config", "ForwardAgent yes\nRemoteCommand id\nRequestTTY force\n")
    script = f"""
        git clone -q ssh://api.test/acme/app /tmp/clone && git fetch -q && echo fetched
        git add large; git commit -qm second; git tag v1
        git push -q origin HEAD:agent/fix && git push -q origin HEAD:agent/fix && echo pushed
        git clone -qb agent/fix {forge.url} /tmp/new && cmp large /tmp/new/large && echo whole
        rm -rf /tmp/new
        for refs in HEAD:main v1 :agent/fix "HEAD:agent/two HEAD:release"; do
            git push origin $refs
        done
        git ls-remote git@api.test:acme/other.git; git push git@api.test:acme/other HEAD:agent/a
    """
    with forges.ssh_agent(box, forge.key):
        done = box.sh(f"{script}{SEARCH}", *forge.flags(), errors="replace")
    assert done.stdout.startswith("fetched\npushed\nwhole\n"), done.stderr
    tip = box.git("rev-parse", "HEAD").strip()
    assert (forge.refs(), forge.refs("other")) == (before[0] | {"heads/agent/fix": tip}, before[1])
    for words in ("only to agent/*)", "branches only)", "no deletions)", "the repository that it"):
        assert words in done.stderr
    assert set(forge.commands()) == {f"git-{s}-pack 'acme/app.git'" for s in ("upload", "receive")}
    assert not [each for each in (*forge.secret, "SSH_AUTH_SOCK", "ED25519") if each in done.stdout]
    allowed = [e["method"] for e in box.events("request") if e["decision"] == "allow"]
    assert allowed == [*["git-upload-pack"] * 2, *["git-receive-pack"] * 2, "git-upload-pack"]


@pytest.mark.slow
def test_the_key_is_in_the_memory_of_no_process_inside(user_box, forge):
    """While a session is open, and after a commit was signed with the same key."""
    box, private = user_box, "".join(forge.key.read_text().splitlines()[1:-1])
    seed = base64.b64decode(private)[161:193]
    for name, value in (("gpg.format", "ssh"), ("user.signingkey", forge.key)):
        box.git("config", "--global", name, value)
    script = f"""
        git commit -qm signed --allow-empty
        {SSH} git-upload-pack acme/app.git | {{ head -c 4 > /dev/null; echo ready; cat; }}
    """
    launcher = box.spawn(script, *forge.flags(others={"signing": True})).pid
    inside = set(system.descendants(launcher)) - set(helpers.outside(launcher))
    wanted = (seed, *forge.secret, "git-upload-pack")
    assert set().union(*(memory.holds(pid, wanted) for pid in inside)) == {"git-upload-pack"}
    assert len(box.events("signature")) == 1


def test_nothing_else_runs_on_the_server(user_box, forge):
    lines = [
        *("", "id", "git-upload-archive acme/app.git", "git-upload-pack acme/app.git; id"),
        *("git-upload-pack 'acme/app.git/../other.git'", "git-upload-pack --help"),
        *("git-upload-pack acme/app.git acme/other.git", "git-receive-pack acme/app.git"),
    ]
    user_box.write("lines", "".join(f"{line}\n" for line in lines))
    script = f"""
        while read -r line; do {SSH} "$line" < /dev/null; echo $?; done < lines
        $GIT_SSH_COMMAND root@api.test git-upload-pack acme/app.git; echo $?
        printf 0000 | $GIT_SSH_COMMAND -A -oProxyCommand=id git@api.test git-upload-pack acme/app |
            grep -c refs/heads/main
        ssh -oStrictHostKeyChecking=no git@api.test id; echo $?
    """
    done = user_box.sh(script, *forge.flags(push=[]), "--allow-host", "api.test:22")
    assert done.stdout.split() == [*["255"] * (len(lines) + 1), "2", "255"], done.stderr
    assert forge.commands() == ["git-upload-pack 'acme/app.git'"]
    assert "allows fetching only" in done.stderr and "needs it inspected" in done.stderr


@pytest.mark.slow
def test_an_alias_a_port_and_the_key_that_git_names(user_box, forge):
    box = user_box
    forge.key.rename(box.home / ".ssh/work")
    box.write(box.home / ".ssh/config", "Host work\nHostName api.test\nPort 2222\nUser git\n")
    box.git("config", "core.sshCommand", "ssh -i ~/.ssh/work -o IdentitiesOnly=yes")
    for url in ("work:acme/app.git", f"ssh://git@api.test:2222{forge.bare}"):
        done = box.sh(f"git ls-remote {url} main | wc -l", *forge.flags(remote=url))
        assert (done.stdout, done.stderr) == ("1\n", "")
    flags = forge.flags(remote="work:acme/app.git")
    for denied in ("work", "api.test", "198.51.100.0/24"):
        done = box.sh("git ls-remote work:acme/app.git", *flags, "--deny-host", denied)
        assert done.returncode and "denied by --deny-host" in done.stderr
    assert len(forge.commands()) == 2


def test_nothing_that_a_sandbox_could_write_chooses_what_runs_outside(user_box, forge):
    box, made = user_box, user_box.outside / "made"
    box.git("config", "core.sshCommand", f"ssh -o ProxyCommand='touch {made}'")
    refused(box.sh("git fetch", *forge.flags()), "core.sshcommand", "global git config")
    box.git("config", "--unset", "core.sshCommand")
    wrapper = box.script("bin/ssh", f"touch {made}")
    refused(box.sh("git fetch", *forge.flags(), env={"GIT_SSH_COMMAND": wrapper}), wrapper)
    ok(box.sh("git fetch", *forge.flags(), env={"PATH": f"{wrapper.parent}:/usr/bin:/bin"}))
    ok(box.run("--write", box.home / ".ssh", "true"))
    refused(box.sh("git fetch", *forge.flags()), ".ssh/config lies where a sandbox can write")
    assert not made.exists()


@pytest.mark.slow
def test_a_failure_of_ssh_is_named_and_asks_nothing(user_box, forge):
    box = user_box
    done = box.sh("git ls-remote git@api.test:absent", *forge.flags(remote="git@api.test:absent"))
    assert "does not appear to be a git repository" in done.stderr
    (box.home / ".ssh/known_hosts").unlink()
    done = box.sh("git fetch; git push origin HEAD:agent/a", *forge.flags())
    assert done.stderr.count("cannot reach api.test:22: Host key verification failed") == 2
    assert len(box.events("unreachable")) == 2


@pytest.mark.slow
def test_another_host_still_gets_the_sandboxs_own_ssh(user_box, forge):
    box, url = user_box, "ssh://git@api.test:2222/./acme/other.git"
    box.write("key", forge.key.read_text(), 0o600)
    script = f"""
        git config --global core.sshCommand 'ssh -i key -o StrictHostKeyChecking=accept-new'
        git ls-remote {url.replace("/./", f"{forge.top}/")} main | wc -l
    """
    assert box.sh(script, *forge.flags(), "--allow-host", "api.test:2222").stdout == "1\n"


def test_a_held_push_waits_and_is_sent_by_the_users_ssh(box, forge):
    script = "echo 42 >> app.py; git commit -qam 'Fix it'; git push origin HEAD:agent/fix"
    before = forge.refs()
    assert "held for approval" in box.sh(script, *forge.flags(hold=True)).stderr
    [push] = json.loads(ok(box.stockade("approve", "--json")))
    assert (push["remote"], push["commits"][0]["files"][0]["path"]) == (forge.url, "app.py")
    config = box.write(box.home / ".config/stockade/config.yaml", "network: {deny: api.test}")
    refused(box.stockade("approve", push["id"]), "denied by", "still held")
    assert forge.refs() == before
    config.unlink()
    ok(box.stockade("approve", push["id"]))
    assert forge.refs() == before | {"heads/agent/fix": box.git("rev-parse", "HEAD").strip()}


def test_private_content_leaves_neither_in_a_push_nor_in_a_fetch(user_box, forge):
    box = user_box
    box.write("notes.md", NOTES)
    script = """
        echo 42 >> app.py; git commit -qam fine; git push -q origin HEAD:agent/fine
        cat notes.md >> app.py; git commit -qam notes; git push origin HEAD:agent/leak
        git ls-remote --server-option="$(cat notes.md)" origin || echo stopped
    """
    done = box.sh(script, *forge.flags(others={"filesystem": {"private": "notes.md"}}))
    assert (done.stdout, set(forge.refs())) == ("stopped\n", {"heads/main", "heads/agent/fine"})
    refusals = [e for e in box.events("request") if "content of the private file" in e["reason"]]
    assert [each["method"] for each in refusals] == ["git-receive-pack", "git-upload-pack"]


def test_it_is_explained_and_counts_as_a_way_in_and_out(user_box):
    box, url = user_box, "git@api.test:acme/app.git"
    flags = box.profile(f"git: [{{remote: '{url}', push: ['agent/*'], force: false}}]")
    assert box.explain(url, *flags)["reason"] == f"{url}, push agent/*, fast-forward only"
    assert box.explain("api.test:22", *flags)["verdict"] == "denied"
    said = ok(box.stockade("explain", *flags))
    assert "api.test (git over SSH)" in said and "untrusted input and private data and acts" in said


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"remote": "git@api.test:-oProxyCommand=id"}, "not a plain path"),
        ({"remote": "git@api.test:a';id;'"}, "not a plain path"),
        ({"remote": "git@api.test:acme/*"}, "not a plain path"),
        ({"remote": "-oProxyCommand=id:a"}, "HTTPS or SSH"),
        ({"remote": "git://api.test/a"}, "HTTPS or SSH"),
        ({"remote": "ssh://git:word@api.test/a"}, "holds a password"),
        ({"remote": "git@api.test:a", "credential": "TOKEN"}, "takes no credential"),
        ({"remote": "git@api.test:a", "force": "never"}, "false"),
    ],
)
def test_an_entry_that_cannot_be_kept_is_refused(user_box, entry, words):
    refused(user_box.stockade("explain", *user_box.profile(json.dumps({"git": [entry]}))), words)
