"""The guards hold when the user has no inotify instance left."""

import os
import resource
import subprocess
from contextlib import closing

import pytest

from support import helpers, system
from support.box import CANARY, Box, ok, refused

HOARD = """if True:
    import ctypes, resource
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    while ctypes.CDLL(None).inotify_init() >= 0:
        pass
    input("full\\n")
"""


@pytest.fixture
def box():
    """Of a user that no other test has, since the limit is the user's."""
    with closing(Box(100_000 + os.getpid())) as box:
        assert (
            box.start("python3", "-c", HOARD, stdin=subprocess.PIPE).stdout.readline() == "full\n"
        )
        yield box


def test_what_appears_is_quarantined_during_the_run(box):
    box.repository({"old/file": "", "old/.envrc": "", "closed/file": ""})
    (box.project / "old/.envrc").unlink()
    steps = {
        "echo x > .mcp.json": ".mcp.json",
        "echo again > .mcp.json": ".mcp.json",
        "mkdir -p a/b/c; echo x > a/b/c/.envrc": "a/b/c/.envrc",
        "mv a moved; sleep 0.3; echo x > moved/b/c/.envrc": "moved/b/c/.envrc",
        "rm -r moved; mkdir moved; ln -s ../file moved/.envrc": "moved/.envrc",
        "mkdir /tmp/d; echo x > /tmp/d/.envrc; mv /tmp/d new": "new/.envrc",
        "echo x > draft; sleep 0.3; mv draft old/.envrc; touch -d 2001-01-01 old": "old/.envrc",
        "chmod 300 closed; echo x > closed/.envrc": "closed/.envrc",
    }
    run = box.spawn('echo ready; while read line; do sh -c "$line"; echo done; done')
    for count, (line, name) in enumerate(steps.items(), 1):
        print(line, file=run.stdin, flush=True)
        assert run.stdout.readline() == "done\n"
        system.until(lambda: len(box.events("quarantine")) == count)  # noqa: B023
        assert not os.path.lexists(box.project / name)
    run.communicate("touch ordinary\n")
    assert (run.returncode, (box.project / "ordinary").exists()) == (0, True)
    done = box.sh("echo /tmp > .git/commondir; sleep 600")
    assert (done.returncode, "another config" in done.stderr) == (125, True)


def test_a_committed_file_that_is_changed_later_is_taken(box):
    box.repository({".envrc": "one\n"})
    (box.project / ".envrc").unlink()
    run = box.spawn(
        "git checkout -q .envrc; sleep 0.5; echo ready; read x; echo two > .envrc; read x"
    )
    assert (box.project / ".envrc").read_text() == "one\n"
    print(file=run.stdin, flush=True)
    system.until(lambda: not (box.project / ".envrc").exists())


@pytest.mark.parametrize("away_first", [False, True])
@pytest.mark.parametrize("busy", [False, True])
def test_a_hidden_file_that_the_host_replaces(box, busy, away_first):
    """No open can be seen, so only a sandbox that slept goes on."""
    env = box.write(".env", "A=1\n")
    run = box.spawn(f"echo ready; {'while :; do :; done' if busy else 'read x'}; cat .env")
    draft = box.write("draft", CANARY)
    (helpers.settle if busy else helpers.settle_asleep)(run.pid)
    if away_first:
        env.rename(box.project / "old")
    draft.rename(env)
    if busy:
        assert ("may have used it" in run.communicate(timeout=20)[1], run.returncode) == (True, 125)
    else:
        system.until(lambda: box.events("remount"))
        assert (CANARY in run.communicate("\n")[0], run.returncode) == (False, 0)


def test_too_few_descriptors_for_its_folders_is_a_refusal_whose_advice_works(box):
    tree = box.tree("large", 2000)

    def run(limit):
        return box.run(
            "true",
            cwd=tree,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, limit)),
        )

    refused(run(256), "ulimit -Hn")
    ok(run(1024))
