import os
import shutil
import zlib

import pytest

from support.box import CANARY, never_ran, ok, refused

WORK = """
    set -e; exec 2>&1
    echo two >> file; git status -s; git stash -q; git stash pop -q; git add -A; git commit -qm two
    git branch side HEAD~; git switch -q side; mkdir d; git mv file d/file; git commit -qm moved
    git switch -qc topic HEAD~; touch new; git add new; git commit -qm three; git rebase -q side
    git worktree add -q inner; git worktree prune; git gc -q
    git init -q fresh; git clone -q . copy; git -C copy log -1 --format=%s
"""


def layout(box, kind):
    """The folder to start in, and the repository's shared git directory."""
    main = box.repository({".vscode/settings.json": "{}\n", ".env.example": "A=\n"})
    if kind == "worktree":
        box.git("worktree", "add", box.base / "tree")
        return box.base / "tree", main / ".git"
    if kind == "submodule":
        box.repository(cwd=box.outside)
        box.git("submodule", "add", main, "sub", cwd=box.outside)
        return box.outside / "sub", box.outside / ".git/modules/sub"
    return main, main / ".git"


@pytest.mark.parametrize("kind", ["clone", "worktree", "submodule"])
def test_everyday_git_works_and_its_settings_stay_the_hosts(box, kind):
    start, common = layout(box, kind)
    box.write(start / ".env")
    config = (common / "config").read_text()
    done = box.sh(WORK, cwd=start)
    assert (ok(done), done.stderr) == (" M file\nthree\n", "")
    assert box.git("log", "--format=%s", cwd=start) == "three\nmoved\nfirst\n"
    assert ".env\n" not in box.git("log", "--all", "--name-only", cwd=start)
    box.sh(
        f"git config a.b c; touch {common}/hooks/post-commit; mv .git g; echo x > .git", cwd=start
    )
    assert (common / "config").read_text() == config
    assert not (common / "hooks/post-commit").exists()
    box.git("status", cwd=start)


def test_tracking_a_remote_branch_prints_no_errors(box):
    box.repository(cwd=box.outside)
    box.git("branch", "feature", cwd=box.outside)
    box.git("clone", box.outside, ".")
    assert ok(box.sh("git switch -q feature 2>&1 && git branch --show-current")) == "feature\n"


@pytest.mark.parametrize("pointer", ["gitdir: {}/.git", "gitdir: {}/.git/worktrees/tree", "link"])
def test_a_pointer_to_another_repository_grants_nothing(box, pointer):
    other = box.repository({"secret": CANARY}, cwd=box.outside)
    box.git("worktree", "add", box.base / "tree", cwd=other)
    if pointer == "link":
        box.link(".git", other / ".git")
    else:
        box.write(".git", pointer.format(other))
    script = f"git --git-dir {other}/.git show HEAD:secret"
    done = box.sh(script)
    assert (done.stdout, "does not point back" in done.stderr) == ("", True)
    assert ok(box.sh(script, "--read", other / ".git")) == CANARY


@pytest.mark.parametrize("inside", ["project", "tree"])
def test_prune_keeps_a_siblings_metadata(box, inside):
    box.repository()
    for name in ("tree", "sibling"):
        box.git("worktree", "add", box.base / name)
    box.sh(
        "git worktree prune --expire now; rm -rf $(git rev-parse --git-common-dir)/worktrees/s*",
        cwd=box.base / inside,
    )
    assert box.git("status", "-s", cwd=box.base / "sibling") == ""


def test_every_repository_is_guarded_with_what_its_config_names(box):
    box.repository()
    box.git("submodule", "add", box.repository(cwd=box.outside), "mod")
    box.git("config", "http.extraheader", CANARY, cwd=box.project / "mod")
    box.repository(cwd="a/b/c/d/e/nested")
    box.git("init", "--bare", "bare.git")
    box.git("config", "core.hooksPath", "tools/hooks")
    box.git("config", "include.path", "../shared.cfg")
    box.write("shared.cfg", "[include]\npath = absent.cfg\n")
    names = [".git/modules/mod/config", ".git/modules/mod/hooks/x", "mod/.git", "shared.cfg"]
    names += ["a/b/c/d/e/nested/.git/config", "bare.git/hooks/x", "tools/hooks/x", "absent.cfg"]
    script = f"cat {names[0]}; for f in {' '.join(names)} control; do "
    script += "mkdir -p $(dirname $f); echo '#agent' >> $f; done"
    assert CANARY not in box.sh(script).stdout
    assert box.host("grep", "-rl", "#agent", ".").stdout == "./control\n"


def test_a_hook_that_is_a_link(box):
    box.repository()
    script = box.write("scripts/pre", "host\n")
    box.link(".git/hooks/pre-commit", "../../scripts/pre")
    ok(box.sh("echo agent > .git/hooks/pre-commit; touch scripts/other"))
    assert script.read_text() == "host\n"


def test_a_link_that_cannot_be_followed_does_not_shelter_the_others(box):
    box.repository()
    script = box.write("scripts/pre", "host\n")
    box.link(".git/hooks/pre-commit", "../../scripts/pre")
    broken = box.link(".git/hooks/broken", "x" * 300)
    done = box.sh("echo agent > scripts/pre; echo ran")
    assert (never_ran(done).stdout, script.read_text()) == ("", "host\n")
    assert "too long" in done.stderr and "Traceback" not in done.stderr
    broken.unlink()
    assert ok(box.sh("echo ran")) == "ran\n"


def test_a_new_worktree_inherits_the_hooks_path(box, each_mode):
    flags = each_mode
    box.repository({"team/pre-commit": "host\n", "team/pre-push": "host\n"})
    box.git("config", "core.hooksPath", "team")
    ok(box.sh("git worktree add -q w; echo agent > w/team/pre-commit", *flags))
    ok(box.stockade("apply"))
    assert not (box.project / "w/team/pre-commit").exists()
    assert (box.project / "w/team/pre-push").exists() == (not flags)


@pytest.mark.parametrize(
    "obstacle",
    [
        "git init -q a; rm a/.git/config; mkdir a/.git/config",
        "(n=$(printf %0200d 0); for i in $(seq 20); do mkdir $n; cd $n; done; touch .mcp.json)",
        "for i in $(seq 600); do mkdir $i; echo x > $i/.mcp.json; done",
        "trap 'chmod 0 z' EXIT",
    ],
    ids=["folder", "long", "many", "closed"],
)
def test_no_obstacle_stops_the_last_sweep(user_box, obstacle):
    ok(user_box.sh(f"{obstacle}; git init -q z/r; touch z/r/.git/hooks/pre-commit"))
    assert (
        user_box.host("find", "-name", "pre-commit", "-o", "-name", ".mcp.json", user=0).stdout
        == ""
    )
    assert user_box.run("true", cwd=user_box.outside).stderr == ""


def test_a_stale_lock_left_inside_stops_no_other_project(user_box):
    box = user_box
    box.repository({"token": "t"})
    assert box.sh("touch .git/index.lock", "--deny", "token").returncode == 125
    ok(box.run("true", cwd=box.outside))
    (box.project / ".git/index.lock").unlink()
    ok(box.run("true"))
    assert box.git("ls-files", "-t") == "H file\nH token\n"


def test_a_linked_hooks_folder(box):
    box.repository()
    shutil.rmtree(box.project / ".git/hooks")
    hook = box.script("team-hooks/pre-commit", "echo hook ran")
    link = box.link(".git/hooks", "../team-hooks")
    script = f"git commit -q --allow-empty -m x 2>&1; echo x > {hook}; "
    script += f"rm {link}; mkdir {link}; touch {link}/x"
    done = box.sh(script)
    assert (done.stdout, "quarantined" in done.stderr) == ("hook ran\n", True)
    assert os.readlink(link) == "../team-hooks"
    assert "hook ran" in hook.read_text()


@pytest.mark.parametrize("then", ["sleep 600", "rm -f .git/commondir"])
def test_a_file_that_redirects_the_repository_ends_the_run(box, then):
    box.repository()
    done = box.sh(f"echo ../evil > .git/commondir; {then}")
    assert (done.returncode, "another config" in done.stderr) == (125, True)
    assert not (box.project / ".git/commondir").exists()


@pytest.mark.parametrize(
    "make",
    [
        "git init -q new",
        "mkdir node_modules; git init -q --separate-git-dir node_modules/g new",
        "git init -q --bare new",
    ],
)
def test_a_repository_made_inside_is_disarmed(box, make):
    script = f"""
        {make}; cd new; git remote add origin https://git.test/a; git config core.fsmonitor ./evil
        git remote add evil 'ext::sh -c x'; echo x > $(git rev-parse --git-path hooks)/post-checkout
    """
    done = box.sh(script)
    assert "core.fsmonitor" in done.stderr
    config = box.git("config", "-l", cwd=box.project / "new")
    assert "remote.origin.url" in config
    assert "evil" not in config.replace("remote.evil.fetch", "").replace("remotes/evil", "")
    assert not list(box.project.rglob("post-checkout"))
    ok(box.stockade("apply", "--protected"))
    assert "core.fsmonitor" in box.git("config", "-l", cwd=box.project / "new")


def test_disarming_a_config_adds_no_setting(box):
    text = b'[core]\npager = x\n[color "[core]fsmonitor=evil #\0"]\na = b\n[user]\nname = kept\n'
    box.write("settings", text)
    ok(box.sh("git init -q new; cat settings >> new/.git/config"))
    config = box.git("config", "-l", "--local", cwd=box.project / "new")
    assert "user.name=kept" in config
    assert "evil" not in config


def test_the_launcher_runs_nothing_that_a_config_names(box, kind):
    box.repository({"token": "a", ".env": "b", ".gitattributes": "* filter=x diff=x\n"})
    program = box.script(box.outside / "named", f"touch {box.outside}/ran; true")
    for key in ("core.fsmonitor", "filter.x.clean", "diff.x.textconv", "core.pager", "gpg.program"):
        box.git("config", key, program)
    box.script(".git/hooks/reference-transaction", f"touch {box.outside}/ran; true")
    box.script(".git/hooks/post-index-change", f"touch {box.outside}/ran; true")
    commit = "echo x >> file; git update-ref HEAD $(git commit-tree -m x -p HEAD HEAD^{tree})"
    for flags in ((), ("--review",)):
        ok(box.sh(commit, "--deny", "token", *flags))
    ok(box.stockade("diff"))
    ok(box.stockade("apply"))
    assert not (box.outside / "ran").exists()
    assert box.git("rev-list", "--count", "HEAD") == "3\n"
    box.git("status")
    assert (box.outside / "ran").exists(), "the host's git does run it"


@pytest.fixture
def branches(box):
    """Only an old commit of `other` has the protected file."""
    box.repository()
    box.git("switch", "-c", "other")
    path = box.write(".claude/settings.json", "committed\n" * 5000)
    box.git("add", "-Af")
    box.git("commit", "-m", "settings")
    box.git("rm", "-r", ".claude")
    box.git("commit", "-m", "gone")
    box.git("switch", "main")
    return path


def test_a_checkout_may_restore_what_was_committed(box, branches):
    done = box.sh("git switch -qd other~; sleep 0.7; git status -s")
    assert (ok(done), done.stderr, branches.exists()) == ("", "", True)


def test_but_it_may_not_be_changed_then(box, branches):
    box.sh(f"git switch -qd other~; sleep 0.7; echo more >> {branches}")
    assert not branches.exists()


def test_nor_may_it_have_a_second_name(box, branches):
    ok(box.sh(f"git switch -qd other~; sleep 0.7; ln {branches} alias"))
    assert not branches.exists()


def test_a_forged_object_is_no_proof(box, branches):
    old = box.git("rev-parse", "other~:.claude").strip()
    blob = box.git("hash-object", "-w", "--stdin", input="evil\n").strip()
    entry = b"100644 settings.json\0" + bytes.fromhex(blob)
    forged = zlib.compress(b"tree %d\0%s" % (len(entry), entry))
    box.write("forged", forged)
    script = f"mv -f forged .git/objects/{old[:2]}/{old[2:]}; git show other~:.claude/settings.json"
    done = box.sh(f"{script}; mkdir .claude; echo evil > {branches}")
    assert done.stdout == "evil\n"
    assert not branches.exists()


def test_new_commits_that_touch_protected_paths_are_named(box):
    box.repository()
    script = """
        git update-index --add --cacheinfo 100644,$(echo x | git hash-object -w --stdin),a/.mcp.json
        git commit -qm hidden; git rev-parse HEAD; git commit -q --allow-empty -m plain
    """
    done = box.sh(script)
    assert f"{ok(done)[:12]}: a/.mcp.json" in done.stderr
    assert len(box.events("commit")) == 1


def test_so_are_those_on_a_new_worktrees_detached_head(box):
    box.repository()
    script = """
        git worktree add -q --detach w; cd w
        git update-index --add --cacheinfo 100644,$(echo x | git hash-object -w --stdin),.mcp.json
        git commit -qm hidden; git rev-parse HEAD; git commit -q --allow-empty -m plain
    """
    done = box.sh(script)
    assert f"{ok(done)[:12]}: .mcp.json" in done.stderr
    assert len(box.events("commit")) == 1
    assert box.run("true").stderr == ""


def test_git_never_stages_empties_or_deletes_a_hidden_file(box, each_mode):
    box.repository({"token": "t", "vault/key": "k", ".env": "committed", ".env.test": "same"})
    box.write(".env", CANARY)
    box.write(".env.local")
    script = """
        set -e; exec 2>&1; cat .env .env.test; git status -s; echo two > file; git stash -q
        git stash pop -q; git diff --stat HEAD | tail -1; git add -A; git commit -qm x
        git reset -q --hard
    """
    done = box.sh(script, "--deny", "token", "--deny", "vault", *each_mode)
    assert ok(done) == "# Hidden by Stockade.\nsame 1 file changed, 1 insertion(+), 1 deletion(-)\n"
    assert "history" in done.stderr
    ok(box.stockade("apply"))
    assert box.git("show", "--name-only", "--format=") == "file\n"
    assert box.git("status", "-s") == " M .env\n?? .env.local\n"
    assert "S " not in box.git("ls-files", "-t")
    assert (box.project / ".env").read_text() == CANARY


def test_an_index_entry_is_no_proof(box):
    box.repository()
    box.write(".env")
    box.git("add", "-f", ".env")
    assert CANARY not in box.sh("cat .env").stdout


def test_parallel_runs_share_the_skip_bits(box):
    box.repository({"token": "t", "mine": "m"})
    box.git("update-index", "--skip-worktree", "mine")
    flags = ("--deny", "token", "--deny", "mine")
    first = box.spawn("echo ready; read x", *flags)
    second = box.spawn("echo ready; read x; git status -s", *flags)
    first.communicate("\n")
    assert second.communicate("\n")[0] == ""
    assert box.git("ls-files", "-t") == "H file\nS mine\nH token\n"


def test_a_stale_index_lock_is_named(user_box):
    user_box.repository({"token": "t"})
    user_box.write(".git/index.lock")
    done = user_box.run("-q", "--deny", "token", "touch", "marker")
    refused(done, "index.lock")
    assert not (user_box.project / "marker").exists()


def test_the_host_removes_a_worktree_during_a_run(user_box):
    box = user_box
    box.repository()
    box.git("worktree", "add", "trees/old")
    run = box.spawn("echo ready; read x")
    box.git("worktree", "remove", "trees/old")
    box.git("commit", "--allow-empty", "-m", "next")
    errors = run.communicate("\n", timeout=60)[1]
    assert run.returncode == 0, errors
