"""Review mode, on an overlay and on a copy."""

import json
import os
import random
import shutil

import pytest

from support import system
from support.box import CANARY, STOCKADE, ok, refused, snapshot
from support.console import Console
from support.reviews import changed, on_host, report, review

CHANGES = """
    echo two >> file; rm gone; chmod +x tool; ln -s file link; printf 'a\\0b' > binary
    mv old new; printf 'no newline' > 'sp ace é'; : >> opened
    rm turned; mkdir turned; touch turned/in
"""
FILES = {name: f"{name}\n" for name in ("gone", "tool", "old/inner", "opened", "turned")}


def test_nothing_changes_until_it_is_applied(box, kind):
    box.repository(FILES)
    box.write(".env")
    before = snapshot(box.project)
    done = box.sh(f"{CHANGES} git add -A; git commit -qm work; echo later > file", "--review")
    assert ("copying" in done.stderr) == (kind == "copy")
    assert "and 1 commit for review" in done.stderr
    assert snapshot(box.project) == before
    assert box.host("grep", "-r", CANARY, box.state).stdout == ""
    assert changed(box) == {
        **dict.fromkeys(("binary", "link", "new/inner", "sp ace é", "turned/in"), "added"),
        **dict.fromkeys(("file", "tool", "turned"), "modified"),
        **dict.fromkeys(("gone", "old/inner"), "deleted"),
    }
    text = ok(box.stockade("diff"))
    for words in ("work", "-one\n+later", "new mode 100755", "mode 120000", "Binary file"):
        assert words in text
    assert snapshot(box.project) == before
    ok(box.stockade("apply"))
    assert box.git("log", "--format=%s") == "work\nfirst\n"
    assert box.git("status", "-s") == " M file\n?? .env\n"
    box.git("fsck", "--strict")
    assert (box.project / ".env").read_text() == CANARY
    assert changed(box) == {}


def test_the_patch_is_what_git_apply_takes(box, kind):
    box.repository(FILES)
    twin = box.base / "twin"
    ok(box.host("cp", "-a", box.project, twin))
    review(box, f"{CHANGES} seq 30000 > long; rm opened; ln -s file opened; touch .mcp.json")
    done = box.stockade("diff", "--patch", text=False)
    assert b"left out 1 protected" in done.stderr
    ok(box.host("git", "apply", input=ok(done), text=False, cwd=twin))
    ok(box.stockade("apply"))
    assert snapshot(twin, [".git"]) == snapshot(box.project, [".git"])


def test_protected_paths_are_prevented_flagged_and_held_back(box, kind):
    box.repository()
    assert box.explain(".mcp.json", "--review")["verdict"] == "held"
    script = """
        echo x > .mcp.json; touch plain; mkdir d; ln -s d .vscode
        git init -q new; git -C new config core.pager evil; touch new/.git/hooks/x
        git replace HEAD $(git commit-tree -m other HEAD^{tree}); touch .git/config.worktree
    """
    review(box, script)
    names = {".mcp.json", ".vscode", "new/.git/config", "new/.git/hooks/x"}
    assert {c["path"] for c in report(box)["changes"] if c["protected"]} == names
    assert ".mcp.json" in box.stockade("apply").stderr
    assert (box.project / "plain").exists()
    assert not any(os.path.lexists(box.project / name) for name in names)
    ok(box.stockade("apply", "--protected"))
    assert all(os.path.lexists(box.project / name) for name in names)
    assert not (box.project / ".git/config.worktree").exists()
    assert box.git("replace", "-l") == ""


@pytest.mark.parametrize(
    "user", ["echo mine > file", "rm file", "echo mine > added", "echo x > old/more"]
)
def test_a_conflict_applies_nothing_and_keeps_both(box, kind, user):
    box.repository(FILES)
    review(box, "echo theirs | tee file added other; rm -r old; touch old")
    ok(box.host("sh", "-c", user))
    before = snapshot(box.project)
    done = box.stockade("apply")
    assert (done.returncode, user.split()[-1] in done.stderr) == (1, True)
    assert snapshot(box.project) == before
    ok(box.stockade("apply", "other"))
    assert (box.project / "other").read_text() == "theirs\n"
    assert "other" not in changed(box)
    assert "+theirs" in ok(box.stockade("diff", "file"))


def test_the_users_other_work_is_kept(box, kind):
    box.repository(FILES)
    review(
        box, ": >> opened; rm -r old; git switch -qc topic; echo two > file; git commit -qam work"
    )
    ok(box.host("sh", "-c", "echo mine | tee opened old/more staged; git add staged; git tag v1"))
    ok(box.stockade("apply"))
    assert box.git("status", "-sb") == "## topic\n M opened\nA  staged\n?? old/\n"
    assert box.git("tag") == "v1\n"


def test_the_host_may_pack_its_refs_meanwhile(box, kind):
    box.repository()
    ok(
        box.host(
            "sh", "-c", "git branch old; git gc -q; git commit -q --allow-empty -m two; git tag v1"
        )
    )
    review(box, "git branch -qd old")
    box.git("gc")
    assert "refs/heads/old deleted" in ok(box.stockade("apply"))
    assert box.git("log", "--format=%s%d") == "two (HEAD -> main, tag: v1)\nfirst\n"


def test_switching_away_is_a_conflict(box, kind):
    box.repository()
    review(box, "echo two > file; git commit -qam work")
    box.git("switch", "-c", "other")
    done = box.stockade("apply")
    assert (done.returncode, "HEAD" in done.stderr) == (1, True)


def test_a_git_directory_planted_in_another_hides_nothing(box, kind):
    box.repository()
    script = """
        git init -q r; cd r/.git/hooks; mkdir objects refs; touch pre-commit
        cd ../../../.git/info; mkdir objects refs; touch attributes
    """
    review(box, script)
    ok(box.stockade("apply"))
    assert (box.project / "r/.git/HEAD").exists()
    assert not [*box.project.rglob("pre-commit"), *box.project.rglob("attributes")]


def test_a_branch_that_both_have_moved_is_a_conflict(box, kind):
    box.repository()
    review(box, "touch theirs; git add -A; git commit -qm theirs")
    box.git("commit", "--allow-empty", "-m", "mine")
    done = box.stockade("apply")
    assert (done.returncode, "refs/heads/main" in done.stderr) == (1, True)
    assert not (box.project / "theirs").exists()


def test_a_linked_worktree_with_a_stash_and_packed_refs(box, kind):
    box.repository()
    tree = box.base / "tree"
    box.git("worktree", "add", tree)
    before = snapshot(box.project)
    script = "echo two > file; git commit -qam work; echo three > file; git stash -q; git gc -q"
    review(box, script, cwd=tree)
    assert snapshot(box.project) == before
    ok(box.stockade("apply", cwd=tree))
    assert box.git("log", "--format=%s", "tree") == "work\nfirst\n"
    assert box.git("status", "-s", cwd=tree) == box.git("status", "-s") == ""
    assert box.git("show", "stash:file") == "three\n"


def test_every_repository_in_the_workspace_gets_its_commits(box, kind):
    box.repository({".gitignore": "tree\nbare.git\n"})
    box.git("worktree", "add", "tree")
    box.git("init", "--bare", "bare.git")
    review(box, "cd tree; echo two > file; git commit -qam work; git push -q ../bare.git tree")
    ok(box.stockade("apply"))
    assert box.git("status", "-s", cwd=box.project / "tree") == ""
    assert box.git("--git-dir=bare.git", "log", "--format=%s", "tree") == "work\nfirst\n"


def test_forged_objects_never_reach_the_host(box, kind):
    box.repository()
    blob = box.git("rev-parse", "HEAD:file").strip()
    path = "path() { echo .git/objects/$(echo $1 | sed 's|..|&/|'); }"
    forge = f"{path}; cp -f $(path $(echo evil | git hash-object -w --stdin)) $(path {blob})"
    assert review(box, f"{forge}; git show HEAD:file; git commit -q --allow-empty -m x") == "evil\n"
    ok(box.stockade("apply"))
    assert box.git("show", "HEAD:file") == "one\n"
    box.git("fsck", "--strict")


def test_apply_follows_no_link_out_of_the_tree(box, kind):
    box.link("out", box.outside)
    box.write("swapped/file")
    review(box, "rm out; mkdir out; touch out/new swapped/new")
    ok(box.stockade("apply", "out/new"))
    assert not (box.project / "out").is_symlink()
    shutil.rmtree(box.project / "swapped")
    box.link("swapped", box.outside)
    assert box.stockade("apply").returncode == 1
    assert list(box.outside.iterdir()) == []


def test_resume_discard_and_parallel_runs(box, kind):
    box.repository()
    other = box.spawn("echo other > file; echo ready; read x; cat file; ls", "--review")
    refused(box.stockade("apply"), "in use")
    review(box, "echo first >> file; mkdir -p a; ln -s /etc a/b; touch mine; git commit -qam one")
    mine = report(box)["run"]
    ok(box.stockade("apply", "file"))
    box.write("a/b/.env")
    assert other.communicate("\n")[0].split()[0] == "other"
    script = "echo second >> file; rm a/b; git commit -qam two"
    ok(box.sh(script, "--resume", mine, cwd=box.outside))
    ok(box.stockade("apply", mine))
    assert (box.project / "file").read_text() == "one\nfirst\nsecond\n"
    assert box.git("log", "--format=%s") == "two\none\nfirst\n"
    [left] = [run["id"] for run in json.loads(ok(box.stockade("runs", "--json"))) if run["held"]]
    ok(box.stockade("discard", left))
    assert changed(box, left) == {}
    refused(box.run("--resume", left, "true"), "holds no review")


def test_rules_inside_the_workspace_hold_in_review(box, kind):
    box.write("a/hidden")
    box.write("a/b/c/file", "old")
    flags = ("--deny", "a", "--read", "a/b", "--write", "a/b/c", "--write", box.outside)
    script = f"cat a/hidden; touch a/b/no a/b/c/new {box.outside}/direct; mv a z; true"
    assert review(box, script, *flags) == ""
    assert sorted(os.listdir(box.project / "a/b/c")) == ["file"]
    assert (box.outside / "direct").exists()
    ok(box.stockade("apply"))
    assert (box.project / "a/b/c/new").exists()
    assert (box.project / "a/hidden").read_text() == CANARY


def test_a_mount_in_the_workspace_means_a_copy(box):
    disk = box.mkdir("disk")
    setup = f"mount -t tmpfs -o uid={box.uid} x {disk}; echo hi > {disk}/f"
    done = box.under_mounts(setup, "run", "--review", "-c", "cat disk/f; touch new")
    assert (ok(done), "copying" in done.stderr) == ("hi\n", True)
    assert os.listdir(box.project) == ["disk"]


def test_a_full_disk_loses_nothing(box, kind):
    with system.tmpfs(box.project, box.uid, "1m"):
        box.write("big", "old")
        review(box, "touch a; head -c 2000000 /dev/zero > big", cwd=box.project)
        refused(box.stockade("apply"), "No space left")
        assert snapshot(box.project).keys() == {"big"}
        assert (box.project / "big").read_text() == "old"
        system.run("mount", "-o", "remount,size=9m", box.project)
        ok(box.stockade("apply"))
        assert (box.project / "big").stat().st_size == 2_000_000


def test_names_and_contents_cannot_drive_the_terminal(box, kind):
    box.repository()
    review(
        box,
        r"""n=$(printf 'a\033]0;x\007\rb'); echo "$n" > "$n"; git add -A; git commit -qm "$n" """,
    )
    for words in (("diff",), ("diff", "--patch")):
        console = Console(box, STOCKADE, *words)
        shown = console.expect(r"(?s).*\x1b\[32m\+a\\x1b\]0;x\\x07\\rb")[0]
        assert "\x07" not in shown
    assert "\x1b" not in ok(box.stockade("diff"))


def test_clean_keeps_unapplied_work_and_live_runs(box, kind):
    ok(box.run("true"))
    review(box, "mkdir closed; touch closed/file; chmod 0 closed")
    live = box.spawn("echo ready; read x")
    assert "Removed 0" in ok(box.stockade("clean"))
    assert "Removed 1" in ok(box.stockade("clean", "--all"))
    assert [word in ok(box.stockade("runs")) for word in ("live", "review  yes")] == [True, True]
    assert "Removed 1" in ok(box.stockade("clean", "--all", "--held"))
    live.communicate("\n")
    assert len(list(box.state.glob("runs/*"))) == 1


def random_operations(choose, count):
    def path():
        return "/".join(choose.choices("abc", k=choose.randint(1, 3)))

    forms = [
        "echo {n} > {p}",
        "echo {n} >> {p}",
        "true >> {p}",
        "mkdir -p {p}",
        "rm -rf {p}",
        "mv -T {p} {q}",
        "ln -sfT nowhere{n} {p}",
        # How far cp gets into its own source depends on the order of the inodes.
        "case {q}/ in {p}/*) ;; *) cp -aT {p} {q}; esac",
        "[ -f {p} ] && chmod 755 {p}",
        "truncate -s 1 {p}",
        "[ -d {p} ] && chmod 700 {p}",
        "rm -rf {p}; mkdir {p}",
        "[ -f {p} ] && chmod 400 {p}",
    ]
    steps = (choose.choice(forms).format(n=n, p=path(), q=path()) for n in range(count))
    return "exec 2>/dev/null\n" + "\n".join(steps) + "\ntrue"


@pytest.mark.parametrize("seed", range(6))
def test_review_then_apply_equals_working_directly(box, kind, seed):
    choose = random.Random(f"{seed} {box.uid} {kind}")
    ok(box.host("sh", "-c", "mkdir -p a/b b/c c/a\n" + random_operations(choose, 60)))
    twin = box.base / "twin"
    ok(box.host("cp", "-a", box.project, twin))
    script = random_operations(choose, 80)
    ok(box.sh(script, cwd=twin))
    review(box, script)
    ok(box.stockade("apply"))
    assert snapshot(box.project) == snapshot(twin)


def test_many_folders_and_odd_times_are_all_recorded(box, kind):
    on_host(box, "seq 450 | xargs mkdir; for n in $(seq 450); do echo old > $n/f; done")
    on_host(box, "touch -d 2400-01-01 7/f; touch -d 1950-01-01 8/f")
    review(box, "rm -r [1-9] [1-9]?; for f in */f; do echo new > $f; done")
    assert list(changed(box).values()).count("deleted") == 99
    ok(box.stockade("apply"))
    assert [path.read_text() for path in box.project.glob("*/f")] == ["new\n"] * 351
