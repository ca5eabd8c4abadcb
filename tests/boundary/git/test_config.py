"""A repository's config: the private copy inside, and what of it reaches the host."""

import pytest

from support import helpers
from support.box import CANARY, ok

# The watcher lets go of the copy only after a change has become visible in it.
UNLOCKED = '[ ! -e "$(readlink .git/config).lock" ]'


def clone(box):
    """Returns its config, which has a comment and two credentials."""
    box.repository(cwd=box.outside)
    box.git("branch", "feature", cwd=box.outside)
    box.git("clone", box.outside, ".")
    box.git("remote", "add", "mirror", f"https://me:{CANARY}@git.test/a")
    config = box.project / ".git/config"
    with config.open("a") as file:
        file.write(f"# mine\n[http]\n\textraheader = {CANARY}\n")
    return config


def test_upstreams_reach_the_host_and_the_rest_is_held_once(box):
    config = clone(box)
    before = config.read_text()
    script = """
        set -e; git switch -q --track origin/feature; git branch -m feature renamed
        git switch -qc new; git push -qu origin new; git config core.hooksPath .husky
        git remote add fork https://fork.test/a; git config branch.odd.remote fork; cat .git/config
    """
    done = box.sh(script, "--write", box.outside)
    assert CANARY not in ok(done) and "core.hookspath" in done.stderr
    upstream = '[branch "{}"]\n\tremote = origin\n\tmerge = refs/heads/{}\n'.format
    passed = before + upstream("renamed", "feature") + upstream("new", "new")
    assert config.read_text() == passed
    run = box.events("start")[0]["run"]
    done = box.sh("git config core.hooksPath; git remote")
    assert (ok(done), done.stderr) == (".husky\nfork\nmirror\norigin\n", "")
    assert config.read_text() == passed
    ok(box.stockade("apply", "--protected", run))
    assert box.git("config", "remote.fork.url") == "https://fork.test/a\n"
    assert config.read_text().count(CANARY) == 2 and "# mine" in config.read_text()


def test_the_copy_follows_the_host_beside_a_parallel_run(user_box):
    box = user_box
    clone(box)
    wait = "until git config a.host >/dev/null; do sleep 0.1; done"
    first = box.spawn(f"git config a.own 1; echo ready; read x; {wait}; git config -l --local")
    assert ok(box.sh("git config a.own; git branch -q --track t origin/feature")) == "1\n"
    with (box.project / ".git/config").open("a") as file:
        file.write("[a]\nhost = 2\n")
    listed = first.communicate("\n", timeout=60)[0].split()
    assert {"a.own=1", "a.host=2", "branch.t.remote=origin"} <= {*listed}
    box.git("config", "a.own", "host")
    box.git("remote", "remove", "mirror")
    assert ok(box.sh("git config --get-all a.own; git remote")) == "host\norigin\n"


def test_a_save_on_the_host_does_not_uncover_the_config(user_box):
    box = user_box
    config = clone(box)
    wait = "until [ -L .git/config ] && git config a.host; do sleep 0.1; done"
    wait += f"; until {UNLOCKED}; do sleep 0.1; done"
    run = box.spawn(f"echo ready; read x; {wait}; git config core.pager agent")
    box.git("config", "a.host", "1")
    assert run.communicate("\n", timeout=60)[0] == "1\n"
    assert (run.returncode, "agent" in config.read_text()) == (0, False)


def test_a_review_passes_nothing_on_before_apply(user_box, kind):
    box = user_box
    config = clone(box)
    before = config.read_text()
    ok(box.sh("git switch -q feature; git commit -q --allow-empty -m made", "--review"))
    run = box.events("start")[0]["run"]
    assert box.sh("git config branch.feature.remote").returncode == 1
    assert config.read_text() == before
    ok(box.stockade("apply", "--protected", run))
    assert box.git("config", "branch.feature.remote") == "origin\n"
    assert box.git("log", "-1", "--format=%s", "feature") == "made\n"


def test_the_users_own_rules_still_hold(user_box):
    box = user_box
    clone(box)
    for rule in ("filesystem: {protect: [.git/config]}", "workspace: read-only"):
        done = box.sh("git config a.b c || cat .git/config", *box.profile(rule))
        assert "mirror" in ok(done) and CANARY not in done.stdout
    assert ok(box.sh("cat .git/config || echo hidden", "--deny", ".git/config")) == "hidden\n"


@pytest.mark.parametrize(
    "damage",
    [
        "rm $c; ln -s SECRET $c; ln -s SECRET $c.lock",
        "rm $c; mkfifo $c; mkdir -p $c.lock/x; chmod 0 $c.lock ${c%/*}",
        "rm $c; mkdir -p $c/x; chmod 0 $c",
        "truncate -s 10G $c",
        "printf '[a]\\nlong = %0200000d\\n' 0 >> $c",
        "echo '[broken' >> $c",
        r"""printf '[include]\npath = SECRET\n[branch "[core]pager=x #\0"]\nremote = .\n' >> $c""",
    ],
    ids=["links", "pipe", "folder", "huge", "long", "malformed", "include"],
)
def test_what_is_left_in_the_private_folder_does_no_harm(user_box, damage):
    box = user_box
    config = clone(box)
    secret = box.write(box.base / "secret", text := f"[a]\nb = {CANARY}\n")
    before = config.read_text()
    script = "c=$(readlink .git/config); " + damage.replace("SECRET", str(secret))
    run = box.spawn(f"echo ready; read x; {script}")
    helpers.settle(run.pid)  # its first look would mend a copy that is missing
    errors = run.communicate("\n")[1]
    assert run.returncode == 0, errors
    assert (config.read_text(), secret.read_text()) == (before, text)
    box.git("config", "a.host", "1")
    listed = ok(box.sh("git config a.own 2 && git config -l"))
    assert "a.host=1" in listed and CANARY not in listed


def test_sparse_checkout_and_submodules(user_box):
    box = user_box
    box.repository({"a/f": "", "b/f": ""})
    box.repository(cwd=box.outside)
    script = f"git -c protocol.file.allow=always submodule -q add {box.outside} a/sub"
    ok(
        box.sh(
            f"{script} && git commit -qm sub && git sparse-checkout set a", "--read", box.outside
        )
    )
    assert (box.git("sparse-checkout", "list"), box.git("status", "-s")) == ("a\n", "")
    script = """
        set -e; git submodule status | cut -c1; git -C a/sub config a.b c
        git sparse-checkout disable; git config --worktree core.pager agent; ls
    """
    assert ok(box.sh(script)) == " \na\nb\nfile\n"
    listed = box.git("config", "-l") + box.git("-C", "a/sub", "config", "-l")
    assert "core.sparsecheckout=false" in listed
    assert "pager" not in listed and "a.b" not in listed


def test_a_new_worktree_config_is_disarmed(user_box):
    box = user_box
    box.repository()
    script = "git config extensions.worktreeConfig true; git config --worktree core.pager agent"
    assert "core.pager" in box.sh(script).stderr
    assert "pager" not in box.git("config", "-l")
    (box.project / ".git/config.worktree").unlink()
    assert "core.pager" in box.sh(script).stderr
    assert "pager" not in box.git("config", "-l")


def test_a_second_init_keeps_file_modes(user_box):
    user_box.repository()
    wait = f'until [ "$(git config core.filemode)" = true ] && {UNLOCKED}; do sleep 0.1; done'
    done = user_box.sh(f"git init -q; {wait}; git init -q")
    assert (ok(done), done.stderr) == ("", "")
    assert ok(user_box.sh("git config core.filemode")) == "true\n"
