"""An apply does all of its work or none, and says what stopped it."""

import signal

import pytest

from support import system
from support.box import ok, refused, snapshot
from support.reviews import changed, review

FILES = dict.fromkeys(("gone", "old/inner", "turned", "flat/inner", "z/last"), "old\n")
WORK = """
    echo two | tee file z/last; rm -r gone old turned flat; mkdir -p turned new/deep; touch flat
    touch turned/in new/deep/file; chmod 700 z; git add -A
"""
RENAME = f"git switch -q main; git branch -qD fix; git switch -qc fix/a; {WORK} git commit -qm work"


def everything(box, *repositories):
    """All that the user can see, but for objects that nothing refers to."""
    questions = ("for-each-ref", "ls-files -s", "status -sb", "stash list")
    said = [box.git("-C", top, *q.split()) for top in repositories or "." for q in questions]
    return snapshot(box.project, [".git"]), said


def on_branch_fix(box):
    box.repository(FILES)
    box.git("switch", "-c", "fix")


def assert_renamed(box):
    assert box.git("branch", "--format=%(refname:short) %(subject)") == "fix/a work\nmain first\n"
    assert box.git("status", "-sb") == "## fix/a\n"
    assert changed(box) == {}


def wrap_git(box, pattern, action):
    """A git that acts in place of the Nth matching call, where the file `countdown` holds N."""
    counter = box.write(box.base / "countdown", "0")
    box.stub(
        "git",
        f"""
        case "$*" in {pattern})
            left=$(($(cat {counter}) - 1)); echo $left > {counter}
            [ $left = 0 ] && {{ {action}; }}
        esac
        exec /usr/bin/git "$@"
        """,
    )
    return counter


def test_a_branch_can_give_way_to_one_below_its_name(box, kind):
    on_branch_fix(box)
    review(box, RENAME)
    ok(box.stockade("apply"))
    assert_renamed(box)


@pytest.mark.parametrize(("theirs", "mine"), [("fix", "fix/a"), ("fix/a", "fix")])
def test_a_name_that_the_hosts_new_branch_rules_out_is_a_conflict(box, kind, theirs, mine):
    box.repository(FILES)
    review(box, f"git switch -qc {theirs}; {WORK} git commit -qm work")
    box.git("branch", mine)
    before = everything(box)
    done = box.stockade("apply")
    assert (done.returncode, f"refs/heads/{mine} in" in done.stderr) == (1, True)
    assert everything(box) == before
    box.git("branch", "-d", mine)
    ok(box.stockade("apply"))


def test_each_lock_is_named(box, kind):
    on_branch_fix(box)
    review(box, RENAME)
    before = everything(box)
    for name in ("index", "HEAD", "refs/heads/fix", "packed-refs"):
        lock = box.write(f".git/{name}.lock", "")
        refused(box.stockade("apply"), lock)
        assert everything(box) == before
        lock.unlink()
    ok(box.stockade("apply"))
    assert_renamed(box)


@pytest.mark.parametrize("obstacle", ["z", "z/last"], ids=["folder", "last file"])
def test_what_cannot_be_written_leaves_everything_as_it_was(box, kind, obstacle):
    on_branch_fix(box)
    review(box, RENAME)
    before, path = everything(box), box.project / obstacle
    system.run("mount", "--bind", "-o", "ro", path, path)
    try:
        refused(box.stockade("apply"), "z/last", "nothing was applied")
    finally:
        system.run("umount", path)
    assert everything(box) == before
    ok(box.stockade("apply"))
    assert_renamed(box)


def test_a_failure_of_any_git_step_undoes_all_in_every_repository(box, kind):
    on_branch_fix(box)
    box.write(".git/info/exclude", "sub\n")
    box.repository(cwd="sub")
    stashes = "echo a > file; git stash -q; echo b > file; git stash -q"
    review(box, f"{RENAME}; {stashes}; cd sub; echo two > file; git commit -qam work; {stashes}")
    steps = "*update-index*|*update-ref*|*symbolic-ref\\ -m*|*index-pack*"
    counter = wrap_git(box, steps, "echo disk on fire >&2; exit 128")
    before, log = everything(box, ".", "sub"), box.git("reflog", "fix")
    for number in range(1, 30):
        counter.write_text(str(number))
        if not (done := box.stockade("apply")).returncode:
            break
        refused(done, "disk on fire", "nothing was applied")
        assert (everything(box, ".", "sub"), box.git("reflog", "fix")) == (before, log)
    assert number > 10
    assert_renamed(box)
    assert box.git("-C", "sub", "show", "HEAD:file", "stash@{1}:file") == "two\na\n"


@pytest.mark.parametrize("change", ["git branch -f side HEAD", "git branch -D side"])
def test_a_branch_that_another_worktree_has_checked_out_stays(box, kind, change):
    box.repository()
    box.git("branch", "side")
    review(box, f"echo two > file; git commit -qam work; {change}")
    box.git("worktree", "add", box.base / "tree", "side")
    before = everything(box)
    refused(box.stockade("apply"), "refs/heads/side", box.base / "tree")
    assert everything(box) == before
    box.git("switch", "--detach", cwd=box.base / "tree")
    ok(box.stockade("apply"))


@pytest.mark.parametrize(("user", "kept"), [("list", "b a"), ("clear", "")])
def test_only_the_runs_own_stashes_arrive(box, kind, user, kept):
    box.repository()
    ok(box.host("sh", "-c", "for x in a b; do echo $x > file; git stash -q; done"))
    review(box, "echo c > file; git stash -q")
    box.git("stash", user)
    ok(box.stockade("apply"))
    stashes = box.git("stash", "list", "--format=%H:file").split()
    assert box.git("show", *stashes).split() == ["c", *kept.split()]


def test_a_folder_whose_mode_both_have_changed_is_a_conflict(box, kind):
    folder = box.mkdir("d")
    review(box, "chmod 777 d")
    folder.chmod(0o700)
    assert (box.stockade("apply").returncode, folder.stat().st_mode) == (1, 0o40700)


def test_a_lock_left_by_a_killed_apply_is_named(box, kind):
    on_branch_fix(box)
    review(box, RENAME)
    wrap_git(box, "*update-index*", "touch $GIT_INDEX_FILE.lock; kill -9 0").write_text("1")
    assert box.stockade("apply", start_new_session=True).returncode == -signal.SIGKILL
    refused(box.stockade("apply"), ".git/index.lock")
    (box.project / ".git/index.lock").unlink()
    ok(box.stockade("apply"))
    assert_renamed(box)


@pytest.mark.parametrize("step", range(1, 6))
def test_an_apply_killed_after_any_git_step_completes(box, kind, step):
    box.repository(FILES | {"staged": "old\n"})
    box.git("switch", "-c", "fix")
    review(box, RENAME)
    box.write("staged", "mine\n")
    box.git("add", "staged")
    steps = "*update-index*|*update-ref*|*symbolic-ref\\ -m*"
    wrap_git(box, steps, '/usr/bin/git "$@"; kill -9 0').write_text(str(step))
    assert box.stockade("apply", start_new_session=True).returncode == -signal.SIGKILL
    ok(box.stockade("apply"))
    assert box.git("status", "-sb") == "## fix/a\nM  staged\n"


# It looks before each of its own steps. A look from outside could come after the last.
KILLING = """
    import os, sys
    def look(event, _):
        if event in ("open", "os.rename", "os.remove", "os.mkdir") and {}:
            os.killpg(0, 9)
    top = os.getcwd()
    sys.addaudithook(look)
"""


def kill_when(box, condition):
    box.write(box.outside / "sitecustomize.py", KILLING.format(condition))
    env = {"PYTHONPATH": box.outside, "PYTHONDONTWRITEBYTECODE": 1}
    assert box.stockade("apply", env=env, start_new_session=True).returncode == -signal.SIGKILL


@pytest.mark.parametrize("then", ["apply", "discard"])
def test_an_apply_killed_among_the_files_is_finished_or_undone(box, kind, then):
    on_branch_fix(box)
    review(box, f"mkdir many; (cd many; seq 1500 | xargs touch); {RENAME}")
    before = everything(box)
    kill_when(box, "any(name.startswith('.stockade-') for name in os.listdir(top))")
    kill_when(box, "not os.path.exists(top + '/flat/inner')")
    kill_when(box, "os.path.exists(top + '/many/1200')")
    ok(box.stockade(then))
    if then == "apply":
        assert_renamed(box)
    else:
        assert everything(box) == before


def test_a_file_in_place_of_a_folder_waits_for_the_protected_file_in_that(user_box):
    box = user_box
    box.repository({".vscode/tasks.json": "{}", ".vscode/other": ""})
    review(box, "rm -r .vscode; echo file > .vscode; echo two > file")
    done = box.stockade("apply")
    assert "--protected" in done.stderr and "changed on the host" not in done.stderr
    assert (box.project / "file").read_text() == "two\n"
    assert (box.project / ".vscode/tasks.json").exists()
    ok(box.stockade("apply", "--protected"))
    assert (box.project / ".vscode").read_text() == "file\n"


def test_a_head_with_a_nul_is_not_applied(user_box):
    box = user_box
    box.repository()
    review(box, r"printf '\0x' >> .git/HEAD; echo two > file")
    assert "internal error" not in box.stockade("apply").stderr
    assert box.git("symbolic-ref", "HEAD") == "refs/heads/main\n"
