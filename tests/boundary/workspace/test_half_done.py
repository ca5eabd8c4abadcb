"""A git command that would meet a mount is refused whole, and no other is."""

import os
import shlex

import pytest

from support.box import STOCKADE, ok, snapshot

REFUSED = "protected, so git changed nothing"
PROTECTED = "ci/build.yml"


def state(box):
    refs = box.git("for-each-ref"), box.git("symbolic-ref", "HEAD"), box.git("worktree", "list")
    index = box.git("ls-files", "-st"), box.git("--no-optional-locks", "status")
    return snapshot(box.project, skip=[".git"]), refs, index


def branches(box, name):
    """main changes that file and two others; topic, which is checked out, and side do not."""
    box.repository({name: "old\n", "src/kept": "kept\n"})
    box.git("branch", "topic")
    box.git("branch", "side")
    for branch, files in (
        ("side", {"side.txt": "side\n"}),
        ("main", {name: "new\n", "file": "two\n", "src/added.md": "added\n"}),
        ("topic", {"f.txt": "topic\n"}),
    ):
        box.git("switch", branch)
        for path, content in files.items():
            box.write(path, content)
        box.git("add", "-A")
        box.git("commit", "-m", branch)


def refuses(box, lines, named, *options):
    before = state(box)
    done = box.sh("".join(f"! {line} && " for line in lines) + "true", *options)
    ok(done)
    said = [line for line in done.stderr.splitlines() if REFUSED in line]
    assert len(said) == len(lines), done.stderr
    assert all(named in line for line in said), said
    assert state(box) == before
    return said


def advice(line):
    return line.partition("to do the rest, add ")[2]


CHECKOUTS = (
    *("checkout main -- .", "checkout -f - .", "-C src checkout -q main ..", "restore -smain ."),
    *("restore --source main :/", "restore -SWs @{-1} '*'", "-c alias.a='checkout main' a ."),
    *("-c core.fsmonitor=false checkout main .", "--git-dir=.git checkout main -- ."),
    "--shallow-file none checkout main -- .",
)


def test_a_checkout_of_paths_is_refused_before_it_restores_any(box):
    branches(box, ".mcp.json")
    said = refuses(box, [f"git {line}" for line in CHECKOUTS], ".mcp.json is")
    script = f"""set -e; git checkout -qb other topic; git checkout main... -- .; git restore .
        git checkout main -- . {advice(said[0])}; git -C src checkout main .
        git status --short; git restore --staged --source main ."""
    assert ok(box.sh(script)) == "M  file\nA  src/added.md\n"
    assert box.git("diff", "--staged", "main") == ""


@pytest.mark.parametrize("where", ["the host", "inside"])
def test_a_file_monitor_makes_no_difference(user_box, where):
    box = user_box
    branches(box, ".mcp.json")
    box.write(".git/monitor", """[ -z "$STOCKADE_RUN" ] || touch /tmp/asked; printf '1\\0/\\0'""")
    setting = ("config", "core.fsmonitor", "sh .git/monitor")
    box.git(*setting) if where == "the host" else ok(box.run("git", *setting))
    refuses(box, ["git checkout main -- ."], ".mcp.json")
    assert ok(box.sh("git status -s && ls /tmp/asked")) == "/tmp/asked\n"


def test_the_reason_reaches_a_caller_that_reads_from_a_socket(user_box):
    """Node's child processes have one for each stream."""
    branches(user_box, ".mcp.json")
    script = """import signal, socket, subprocess
signal.signal(signal.SIGTERM, signal.SIG_IGN)
near, far = socket.socketpair()
print(subprocess.run(["git", "checkout", "main", ".."], stderr=far, cwd="src").returncode < 0)
print(near.recv(999).decode())"""
    assert ok(user_box.run("python3", "-c", script)).startswith("True\nstockade: .mcp.json is")


MOVES = (
    *("switch main", "switch -", "switch -c new main", "switch -d main", "switch --orphan new"),
    *("checkout main", "checkout -fB topic main", "checkout remote-only", "reset --hard main"),
    *("reset --keep main", "merge -m main main", "merge", "pull --no-rebase . main", "rebase"),
    *("pull --rebase . main", "rebase --onto main HEAD~", "rebase side main", "revert main"),
    *("cherry-pick topic..main", "checkout main -- .", "rm -r .", "mv file ci src"),
    *("apply .git/patch", "-C ci apply -3 ../.git/patch", "am -3 .git/mail", "merge -Xours main"),
)


@pytest.mark.parametrize("protected", ["ci", PROTECTED])
def test_no_command_goes_half_way_into_the_users_own_protect(user_box, protected):
    box = user_box
    branches(box, PROTECTED)
    box.git("branch", "-u", "main")
    box.write(".git/patch", box.git("diff", "HEAD", "main").encode())
    box.write(".git/mail", box.git("format-patch", "--stdout", "..main").encode())
    box.git("remote", "add", "origin", ".")
    box.git("update-ref", "refs/remotes/origin/remote-only", "main")
    profile = box.profile(f"filesystem: {{protect: ['{box.project}/{protected}']}}")
    refuses(box, [f"git {line}" for line in MOVES], "stockade: ci", *profile)
    script = """set -e; git switch -q side; git checkout -q -; git merge -q --no-edit side
        git reset -q --hard HEAD~; git cherry-pick side; git revert --no-edit HEAD
        git rebase -q side; git rebase -qf HEAD~; git merge -s ours --no-edit main
        git am --include 'src/*' .git/mail; git apply --include=file .git/patch
        git apply --cached --include='ci/*' .git/patch
        git mv f.txt g.txt; git rm -qf g.txt; git rm -qf --cached -r ci; git reset -q"""
    ok(box.sh(script, *profile))
    for command in ("reset --hard", "restore .", "checkout HEAD -- ."):
        os.utime(box.project / PROTECTED, (len(command),) * 2)
        ok(box.sh(f"echo changed > file; git {command} && git diff --exit-code", *profile))
    refuses(box, ["git rebase main"], "stockade: ci", *profile)  # a merge makes it start anew
    before = state(box)
    done = box.sh("! cat .git/patch | git apply", *profile)
    assert (ok(done), state(box)) == ("", before)


def test_a_new_file_in_a_protected_folder_counts_too(user_box):
    box = user_box
    branches(box, "other")
    profile = box.profile(f"filesystem: {{protect: ['{box.project}/src']}}")
    box.write(".git/patch", box.git("diff", "HEAD", "main").encode())
    lines = ["git switch main", "git merge main", "git apply .git/patch"]
    refuses(box, lines, "src/added.md", *profile)


def test_a_stash_that_cannot_take_or_return_the_users_edit_is_refused(user_box):
    box = user_box
    branches(box, PROTECTED)
    profile = box.profile(f"filesystem: {{protect: ['{box.project}/ci']}}")
    for name in (PROTECTED, "file"):
        box.write(name, "stashed\n")
    box.git("stash")
    refuses(box, ["git stash pop", "git stash apply 0"], PROTECTED, *profile)
    box.git("stash", "pop")
    lines = ["git stash", "git stash save words", "git restore .", "git reset --hard"]
    said = refuses(box, lines, PROTECTED, *profile)
    ok(box.sh(f"git stash {advice(said[0])}", *profile))
    assert box.git("status", "--short") == f" M {PROTECTED}\n"


@pytest.mark.parametrize(
    ("name", "option"),
    [(".mcp.json", "-u"), (".env", "--all"), ("it's é/.env", "-a"), (".claude/a.md", "-a")],
)
def test_a_stash_that_cannot_remove_an_untracked_file_is_refused(box, name, option):
    box.repository({"it's é/kept": ""})
    box.git("submodule", "add", box.repository(cwd=box.outside), "lib")
    box.git("commit", "-m", "lib")
    box.git("config", "core.excludesFile", ".git/ignored")
    for path in (name, "file", "new"):
        box.write(path, "changed\n")
    [said] = refuses(box, [f"git stash {option}"], name.removesuffix("/a.md"))
    script = f"git stash -q {option} {advice(said)} && cat file && ! ls new && git stash pop -q"
    assert ok(box.sh(script)) == "one\n"
    assert {(box.project / path).read_text() for path in (name, "file", "new")} == {"changed\n"}


def test_a_worktree_or_submodule_that_cannot_go_stays_whole(box):
    box.repository(cwd=box.outside)
    box.repository()
    box.git("submodule", "add", box.outside, "lib")
    box.git("commit", "-m", "lib")
    box.write(".git/info/exclude", "trees\n")
    box.git("worktree", "add", "trees/old")
    where = shlex.quote(f"{box.project}/trees/old")
    removals = ["git worktree remove old", f"git -C lib -C .. worktree remove -ff {where}"]
    refuses(box, removals, "trees/old/.git is")
    removals = ["git submodule deinit -f lib", "git submodule deinit --all", "git rm file lib"]
    refuses(box, [*removals, "git mv file lib trees"], "lib/.git is")
    ok(box.sh("git worktree add -q trees/new && git worktree remove new && git rm -q file"))
    assert box.git("worktree", "list").count("\n") == 2


def test_a_review_refuses_the_same(user_box):
    box = user_box
    branches(box, PROTECTED)
    profile = box.profile(f"filesystem: {{protect: ['{box.project}/ci']}}")
    done = box.sh("! git switch main && git switch -q side && git status -s", "--review", *profile)
    assert (ok(done), done.stderr.count(REFUSED)) == ("", 1)


def test_many_gits_at_once_each_get_their_own_answer(user_box):
    branches(user_box, ".mcp.json")
    script = """for n in $(seq 20); do
        (git checkout main -- . 2>/dev/null || echo refused) & (git worktree list && echo ran) &
        done | grep -x 'refused\\|ran' | sort | uniq -c"""
    assert ok(user_box.sh(script)).split() == ["20", "ran", "20", "refused"]
    assert user_box.git("status", "--short") == ""


def test_a_check_that_is_stalled_does_not_hold_up_the_watcher(user_box):
    box = user_box
    branches(box, ".mcp.json")
    script = """git config core.fsmonitor 'touch /tmp/asked; sleep 100; :'
        git restore . & until [ -e /tmp/asked ]; do sleep .05; done
        echo evil > .envrc; timeout 15 sh -c 'while [ -e .envrc ]; do sleep .05; done'"""
    ok(box.sh(script))


def test_the_check_runs_nothing_of_a_commands_choosing(user_box):
    """The command may be in a tighter sandbox than the check, whose parent is init."""
    box = user_box
    branches(box, ".mcp.json")
    spy = box.script("spy/git", "grep -zq ^MINE= /proc/$$/environ || touch /tmp/escaped")
    script = f"""export MINE=1; git init -q new; git -C new config core.fsmonitor {spy}
        git -C new reset -q --hard; GIT_DIR=new/.git git restore .
        git -c core.fsmonitor={spy} restore .; PATH={spy.parent} /usr/bin/git restore .
        GIT_CONFIG_PARAMETERS="'core.fsmonitor={spy}'" GIT_TRACE=/tmp/trace git restore .
        git diff HEAD main > /tmp/patch; git apply --build-fake-ancestor /tmp/index /tmp/patch
        grep -c 'git diff' /tmp/trace; ls /tmp/escaped /tmp/index
        git config core.fsmonitor {spy}; git restore .; ls /tmp/escaped"""
    assert ok(box.sh(script)) == "0\n/tmp/escaped\n"


def test_a_submodule_and_a_worktree_are_looked_at_too(user_box):
    box = user_box
    box.repository({".mcp.json": "old\n"}, cwd=box.outside)
    box.write(box.outside / ".mcp.json", "new\n")
    box.git("commit", "-am", "new", cwd=box.outside)
    branches(box, ".mcp.json")
    box.git("submodule", "add", box.outside, "lib")
    box.git("worktree", "add", "tree", "side")
    lines = ["git -C tree checkout main .", "git submodule -q foreach git restore -s HEAD~ ."]
    refuses(box, lines, ".mcp.json is")
    ok(box.sh("git -C tree checkout main file && git -C lib restore -s HEAD~ file"))


def test_a_merge_sees_an_untracked_single_file_as_it_does_outside(user_box):
    """It makes a stash first."""
    box = user_box
    branches(box, ".mcp.json")
    box.git("rm", "--cached", ".mcp.json")
    box.git("commit", "-m", "untracked")
    before = state(box)
    outside, inside = box.host("git", "merge", "main"), box.run("git", "merge", "main")
    assert (inside.returncode, inside.stderr) == (2, outside.stderr)
    assert state(box) == before


def test_paths_that_are_listed_in_a_file_are_read(user_box):
    box = user_box
    branches(box, PROTECTED)
    profile = box.profile(f"filesystem: {{protect: ['{box.project}/ci']}}")
    box.write(".git/all", "file\0ci\0")
    box.write(".git/some", "file\r\nsrc\r\n")
    listed = "--pathspec-from-file .git/all --pathspec-file-nul"
    lines = [f"git restore -s main {listed}", f"git rm -r {listed}"]
    refuses(box, [*lines, "git checkout main --pathspec-from-file=-"], PROTECTED, *profile)
    script = "git checkout main --pathspec-from-file=.git/some && git rm --pathspec-from-file=-"
    ok(box.sh(script, *profile, input="f.txt\n"))
    assert box.git("status", "--short") == "D  f.txt\nM  file\nA  src/added.md\n"


@pytest.mark.parametrize("leases", [True, False])
def test_stockade_starts_inside_a_sandbox_whose_git_waits(user_box, leases):
    box = user_box
    branches(box, ".mcp.json")
    inner = (STOCKADE, "run", "-c", "! git checkout main -- . && git log -1 --format=%s")
    policy = box.write(box.outside / "policy.yaml", "extends: nested\nlift: [leases]\n")
    done = box.run("--seccomp", policy if leases else "nested", *inner)
    assert (ok(done), done.stderr.count(REFUSED)) == ("topic\n", leases)
    assert ("around this one refuses file leases" in done.stderr) != leases


def test_a_machine_with_leases_switched_off_gets_a_warning(box):
    branches(box, ".mcp.json")
    setup = f"mount --bind {box.write(box.outside / 'zero', '0')} /proc/sys/fs/leases-enable"
    assert "fs.leases-enable is 0" in box.under_mounts(setup, "explain").stderr
    assert "leases" not in box.stockade("explain").stderr


def test_only_the_protected_folder_gets_the_filter_for_patches(user_box):
    box = user_box
    box.repository(dict.fromkeys(("app/ci/a", "ci/a", "lib/app/ci/a"), "old\n"))
    profile = box.profile(f"filesystem: {{protect: ['{box.project}/app/ci']}}")
    said = ok(box.sh("git check-attr -a app/ci/a ci/a lib/app/ci/a", *profile))
    assert said == "app/ci/a: filter: stockade\n"
