"""Built-in protected folders take writes, of which the host gets only what was committed."""

import os
import time

import pytest

from support import system
from support.box import CANARY, STOCKADE, ok, snapshot
from support.reviews import changed, review, use_layer

FOLDERS = [".claude/settings.json", ".husky/pre-commit", ".vscode/tasks.json"]


def branches(box, name):
    """main changes the file and adds one beside it; topic, which is checked out, adds f.txt."""
    box.repository({name: "old\n"})
    box.git("branch", "topic")
    box.write(name, "new\n")
    box.write(f"{os.path.dirname(name) or 'src'}/added.md", "added\n")
    box.write("file", "two\n")
    box.git("add", "-A")
    box.git("commit", "-m", "on main")
    box.git("switch", "topic")
    box.write("f.txt", "topic\n")
    box.git("add", "f.txt")
    box.git("commit", "-m", "on topic")


def held(box):
    return sorted(e["path"].removeprefix(f"{box.project}/") for e in box.events("quarantine"))


@pytest.mark.parametrize("name", FOLDERS)
@pytest.mark.parametrize("command", ["rebase main", "merge --no-edit main"])
def test_git_completes_across_a_protected_folder(user_box, name, command):
    box = user_box
    branches(box, name)
    assert ok(box.sh(f"git {command} >/dev/null && git status --short && cat {name}")) == "new\n"
    assert [(box.project / n).read_text() for n in (name, "f.txt")] == ["new\n", "topic\n"]
    assert (box.git("status", "--short"), held(box)) == ("", [])


def test_a_switch_that_removes_the_folder_and_one_that_brings_it_back(box):
    box.repository()
    box.git("switch", "-c", "with")
    box.write(".claude/commands/a.md", "a\n")
    box.git("add", "-A")
    box.git("commit", "-m", "settings")
    assert ok(box.sh("git switch -q main && git clean -fd && git status --short")) == ""
    assert not (box.project / ".claude").exists()
    ok(box.sh("git switch -q with"))
    assert (box.project / ".claude/commands/a.md").read_text() == "a\n"
    assert (box.git("status", "--short"), held(box)) == ("", [])


@pytest.mark.parametrize("name", FOLDERS)
def test_new_bytes_are_held_even_if_the_sandbox_commits_them(box, name):
    box.repository({name: "old\n"})
    ok(box.sh(f"echo evil > {name}; echo fine > file; git commit -qam both; sleep .5"))
    assert [(box.project / n).read_text() for n in (name, "file")] == ["old\n", "fine\n"]
    assert held(box) == [name]
    assert ok(box.sh(f"cat {name}; git status --short")) == "evil\n"
    assert (box.project / name).read_text() == "old\n"


@pytest.mark.parametrize(("command", "result"), [("apply", "mine\n"), ("discard", "old\n")])
def test_applying_or_discarding_settles_the_copy(user_box, command, result):
    box, name = user_box, FOLDERS[0]
    box.repository({name: "old\n"})
    ok(box.sh(f"echo mine > {name}"))
    ok(box.stockade(command, *["--protected"] * (command == "apply")))
    assert (box.project / name).read_text() == ok(box.sh(f"cat {name}")) == result
    assert held(box) == []


@pytest.mark.parametrize(
    "change",
    [
        "rm .claude/settings.json",
        "chmod +x .claude/settings.json",
        "ln -sf ../file .claude/settings.json",
        "rm .claude/settings.json; mkdir .claude/settings.json; echo x > .claude/settings.json/y",
        "rm -r .claude/hooks; ln -s ../../outside .claude/hooks",
        "cp .claude/hooks/a .claude/settings.json",
        "mkfifo .claude/pipe; chmod 0 .claude/hooks .claude",
    ],
)
def test_nothing_else_reaches_the_hosts_folder(box, change):
    box.repository({".claude/settings.json": "old\n", ".claude/hooks/a": "hook\n"})
    before = snapshot(box.project / ".claude")
    ok(box.sh(f"{change}; sleep .4"))
    assert snapshot(box.project / ".claude") == before
    box.write(".claude/hooks/a", "edited\n")
    assert ok(box.sh("cat .claude/hooks/a")) == "edited\n"
    assert not list(box.outside.iterdir())


def test_the_users_uncommitted_edit_is_never_replaced(user_box):
    box, name = user_box, FOLDERS[0]
    box.repository({name: "old\n"})
    box.write(name, "the user's\n")
    assert ok(box.sh(f"git stash -q && cat {name} && git stash pop -q && git status -s")) == (
        f"old\n M {name}\n"
    )
    assert held(box) == []
    ok(box.sh(f"git checkout -- {name}; sleep .4"))
    assert ((box.project / name).read_text(), held(box)) == ("the user's\n", [name])


def test_the_copy_follows_the_host_but_not_into_a_secret(box):
    box.repository({".claude/settings.json": "old\n"})
    box.write(".claude/.env.early")
    script = "echo ready; until grep -q new .claude/settings.json; do sleep .05; done; "
    run = box.spawn(script + "grep -rh . .claude")
    box.write(".claude/.env.late")
    box.write(".claude/settings.json", "new\n")
    output = run.communicate(timeout=60)[0]
    assert "new" in output and CANARY not in output
    assert not box.host("grep", "-rl", CANARY, box.state).stdout
    assert held(box) == []


def test_a_copy_does_not_show_what_a_stricter_run_hides(user_box):
    user_box.write(".claude/notes.md")
    assert ok(user_box.sh("cat .claude/notes.md")) == CANARY
    assert CANARY not in user_box.sh("grep -r . .claude", "--deny", ".claude/notes.md").stdout


def test_an_editors_unprotected_file_reaches_the_host(box):
    box.write(".vscode/tasks.json", "old\n")
    ok(box.sh("echo a > .vscode/extensions.json; echo b > .vscode/launch.json"))
    assert sorted(os.listdir(box.project / ".vscode")) == ["extensions.json", "tasks.json"]
    assert held(box) == [".vscode/launch.json"]


@pytest.mark.parametrize("init", ["init -q", "init -q --bare"])
def test_no_repository_reaches_the_host_through_an_editors_folder(user_box, init):
    box = user_box
    box.write(".vscode/tasks.json", "old\n")
    script = f"cd .vscode; git {init} x && git -C x config core.fsmonitor evil && echo a > plain"
    # Empty folders are not passed on, and git needs these two.
    script += " && cd $(git -C x rev-parse --absolute-git-dir) && touch refs/a objects/a"
    ok(box.sh(script))
    assert (box.project / ".vscode/plain").read_text() == "a\n"
    assert box.host("git", "-C", ".vscode/x", "config", "core.fsmonitor").stdout == ""


@pytest.mark.parametrize("protected", [".claude", ".claude/settings.json", "**/*.json"])
def test_the_users_own_protect_is_never_writable(user_box, protected):
    user_box.repository({".claude/settings.json": "old\n"})
    script = "echo x > file; echo x > .claude/settings.json; cat file .claude/settings.json"
    profile = user_box.profile(f"filesystem: {{protect: ['{user_box.project}/{protected}']}}")
    assert ok(user_box.sh(script, *profile)) == "x\nold\n"


def test_explain_tells_a_copy_from_a_read_only_file(user_box):
    user_box.repository(dict.fromkeys([*FOLDERS, ".mcp.json"], "old"))
    wanted = dict.fromkeys([*FOLDERS, ".git/config", ".git/hooks/new"], "held")
    wanted |= {".mcp.json": "read", ".vscode/extensions.json": "write"}
    assert {name: user_box.explain(f"./{name}")["verdict"] for name in wanted} == wanted


def test_a_hook_that_is_installed_inside_runs_only_there(box):
    box.repository()
    hook = "printf '#!/bin/sh\\necho hooked >&2\\n' > .git/hooks/pre-commit"
    ok(box.sh(f"{hook}; chmod +x .git/hooks/pre-commit"))
    assert held(box) == [".git/hooks/pre-commit"]
    assert not (box.project / ".git/hooks/pre-commit").exists()
    assert "hooked" in box.sh("git commit --allow-empty -m next").stderr


@pytest.mark.parametrize("tracked", [{}, {".claude/settings.json": "{}\n"}])
def test_an_agents_worktrees_and_local_settings_last(box, tracked):
    box.repository(tracked)
    script = """set -e
        echo allow > .claude/settings.local.json
        git worktree add -q .claude/worktrees/feat
        cd .claude/worktrees/feat; echo work > file; git commit -qam work; echo more > notes"""
    ok(box.sh(script, "-p", "claude"))
    tree = box.project / ".claude/worktrees/feat"
    assert (box.git("status", "--short", cwd=tree), held(box)) == ("?? notes\n", [])
    assert not (box.project / ".claude/settings.local.json").exists()
    script = "cat .claude/settings.local.json; git worktree remove --force .claude/worktrees/feat"
    assert ok(box.sh(script, "-p", "claude")) == "allow\n"
    assert not tree.exists()
    assert (box.project / ".claude").exists() == bool(tracked)


def test_settings_planted_in_an_agents_worktree_are_held(box):
    box.repository()
    script = "git worktree add -q .claude/worktrees/w; echo evil > .claude/worktrees/w/.mcp.json"
    ok(box.sh(script, "-p", "claude"))
    assert held(box) == [".claude/worktrees/w/.mcp.json"]
    assert sorted(os.listdir(box.project / ".claude/worktrees/w")) == [".git", "file"]


def test_an_earlier_runs_worktree_is_still_guarded(box):
    box.repository({".mcp.json": "{}\n"})
    for name in ("clean", "edited"):
        box.git("worktree", "add", f".claude/worktrees/{name}")
    edited = box.write(".claude/worktrees/edited/.mcp.json", "the user's\n")
    script = """cd .claude/worktrees; echo fine > clean/file; echo evil > edited/.mcp.json
        echo evil > clean/.mcp.json; echo "gitdir: $PWD/x" > edited/.git; git init -q --bare x
        git -C x config core.fsmonitor evil; echo "gitdir: $PWD/x" > clean/.git"""
    box.sh(script)
    assert (box.project / ".claude/worktrees/clean/file").read_text() == "fine\n"
    assert edited.read_text() == "the user's\n"
    assert box.host("grep", "-rl", "evil", ".").stdout == ""


@pytest.mark.parametrize("name", [".mcp.json", ".claude/settings.json", ".git"])
def test_a_write_in_place_in_an_earlier_runs_worktree_is_found(user_box, name):
    """No name appears, and no folder changes."""
    box, tree = user_box, ".claude/worktrees/w"
    box.repository({"file" if name == ".git" else name: "{}\n"})
    box.git("worktree", "add", tree)
    time.sleep(0.05)
    script = f"echo 'gitdir: /evil' > {tree}/{name}; echo ready; read x"
    run = box.spawn(script)
    if name != ".git":
        system.until(lambda: held(box))
    run.communicate("\n")
    assert held(box) == [f"{tree}/{name}"]


def test_folders_made_for_a_run_upset_no_git_command_and_go_with_the_last_run(box):
    box.repository()
    first = box.spawn("echo ready; read x; echo x > .claude/settings.local.json", "-p", "claude")
    script = "touch new; git stash -qu && git clean -fd && git status --short"
    assert ok(box.sh(script, "-p", "claude")) == ""
    assert os.listdir(box.project / ".claude") == ["worktrees"]
    first.communicate("\n", timeout=60)
    assert first.returncode == 0
    assert sorted(os.listdir(box.project)) == [".git", "file"]


@pytest.mark.parametrize("command", ["switch main", "merge --no-edit main", "rebase main"])
def test_git_leaves_the_tree_alone_if_it_cannot_replace_a_single_file(box, command):
    branches(box, ".mcp.json")
    before = snapshot(box.project, skip=[".git"]), box.git("ls-files", "-st"), box.git("branch")
    assert ok(box.sh(f"! git {command} >/dev/null && git status --short")) == ""
    assert before == (
        snapshot(box.project, skip=[".git"]),
        box.git("ls-files", "-st"),
        box.git("branch"),
    )
    assert (
        ok(box.sh("echo x > file; git stash -q; git commit -qm x --allow-empty; git status -s"))
        == ""
    )


@pytest.mark.parametrize("attributes", ["", ".config/git/attributes"])
@pytest.mark.parametrize("name", [".mcp.json", "my notes.txt"])
def test_a_patch_to_a_single_file_is_refused_before_any_other_is_removed(
    user_box, name, attributes
):
    box = user_box
    branches(box, name)
    if attributes:
        box.write(box.home / attributes, "f.txt mine\n")
    before = snapshot(box.project, skip=[".git"])
    profile = box.profile(f"filesystem: {{protect: ['{box.project}/my notes.txt']}}")
    done = box.sh("git diff HEAD main | git -c a.b=c apply; git check-attr -a f.txt", *profile)
    assert ok(done) == "f.txt: mine: set\n" * bool(attributes)
    assert f"{name} is protected" in done.stderr
    assert snapshot(box.project, skip=[".git"]) == before
    ok(box.sh("git diff HEAD main -- file | git apply", *profile))
    assert (box.project / "file").read_text() == "two\n"


EDIT = " M .mcp.json\n"


def with_an_edit(box):
    branches(box, ".mcp.json")
    box.write(".mcp.json", "the user's\n")
    box.write("f.txt", "edited\n")


@pytest.mark.parametrize(
    ("command", "left"),
    [
        ("git stash", ""),
        ("git status; git stash -u && git stash pop", " M f.txt\n"),
        ("git -c alias.undo='reset --hard' undo", ""),
        ("git restore .", ""),
        ("git checkout -- .", ""),
        ("git rebase --autostash --force-rebase HEAD~", " M f.txt\n"),
    ],
)
def test_git_completes_around_the_users_edit_in_a_single_file(box, command, left):
    with_an_edit(box)
    assert ok(box.sh(f"({command}) >/dev/null && git status --short")) == EDIT + left
    assert (box.project / ".mcp.json").read_text() == "the user's\n"
    assert box.git("status", "--short") == EDIT + left


@pytest.mark.parametrize("since", ["the start", "git rm"])
@pytest.mark.parametrize("ignores", ["", ".config/git/ignore"])
def test_a_stash_or_a_clean_passes_over_an_untracked_single_file(user_box, since, ignores):
    box = user_box
    box.repository({"file": "one\n"} | ({".mcp.json": "mine\n"} if since == "git rm" else {}))
    box.write(".mcp.json", "mine\n")
    if ignores:
        box.write(box.home / ignores, "*.log")
        box.write("a.log")
    script = """set -e
        if git rm -q --sparse --cached .mcp.json 2>/dev/null; then git commit -qm gone; fi
        echo two > file; touch new
        git stash -qu; git status --short; git stash pop -q; git status --short
        git clean -qfd; git status --short"""
    states = ("?? .mcp.json\n", " M file\n?? .mcp.json\n?? new\n", " M file\n?? .mcp.json\n")
    assert ok(box.sh(script)) == "".join(states)
    assert (box.project / ".mcp.json").read_text() == "mine\n"
    assert (box.project / "a.log").exists() == bool(ignores)


def test_the_users_edit_can_be_committed_inside_and_the_host_still_sees_the_next(user_box):
    box = user_box
    with_an_edit(box)
    run = box.spawn("git stash -q; git commit -qam mine; echo ready; read x; git stash -q")
    assert box.git("show", "HEAD:.mcp.json") == "the user's\n"
    box.write(".mcp.json", "again\n")
    box.write("file", "changed\n")
    system.until(lambda: EDIT in box.git("--no-optional-locks", "status", "--short"))
    run.communicate("\n", timeout=60)
    assert (run.returncode, box.git("status", "--short")) == (0, EDIT)


def test_pre_commit_sets_other_edits_aside_beside_the_users_edit(user_box):
    box, tool = user_box, system.TOOLS / "pre-commit"
    with_an_edit(box)
    hook = "{id: a, name: a, entry: 'grep -qx topic f.txt', language: system}"
    box.write(".pre-commit-config.yaml", f"repos: [{{repo: local, hooks: [{hook}]}}]")
    box.git("add", ".pre-commit-config.yaml")
    script = f"({tool}/bin/pre-commit install && git commit -m x) >&2 && git status --short"
    assert ok(box.sh(script, "--read", tool)) == EDIT + " M f.txt\n"


def test_the_host_goes_on_using_a_single_tracked_file(user_box):
    box = user_box
    branches(box, ".mcp.json")
    run = box.spawn("echo ready; read x")
    box.git("switch", "main")
    assert (box.project / ".mcp.json").read_text() == "new\n"
    with open(box.project / ".mcp.json", "a") as file:
        file.write("mine\n")
    system.until(lambda: box.git("--no-optional-locks", "status", "--short") == " M .mcp.json\n")
    box.git("commit", "-am", "mine")
    run.communicate("\n", timeout=60)
    assert (run.returncode, box.git("show", "HEAD:.mcp.json")) == (0, "new\nmine\n")
    assert "S " not in box.git("ls-files", "-t")


def test_a_mixed_reset_on_the_host_shows_the_single_file_as_changed(user_box):
    box = user_box
    branches(box, ".mcp.json")
    run = box.spawn("echo ready; read x")
    box.git("reset", "main")
    system.until(lambda: " M .mcp.json" in box.git("--no-optional-locks", "status", "--short"))
    box.git("reset", "--hard")
    run.communicate("\n", timeout=60)
    assert (run.returncode, (box.project / ".mcp.json").read_text()) == (0, "new\n")


@pytest.mark.parametrize("layer", ["overlay", "copy"])
@pytest.mark.parametrize("name", [".claude/settings.json", ".mcp.json"])
def test_a_review_holds_changes_to_protected_files_apart(user_box, layer, name):
    box = user_box
    use_layer(box, layer)
    branches(box, name)
    review(box, f"git rebase main && echo evil > {name}")
    assert name in changed(box)
    box.stockade("apply")
    assert [(box.project / n).read_text() for n in (name, "file")] == ["old\n", "two\n"]
    ok(box.stockade("apply", "--protected"))
    assert (box.project / name).read_text() == "evil\n"


def test_no_git_slips_past_behind_another(user_box):
    """The way that is cleared for one git must not stand open for the next."""
    box = user_box
    with_an_edit(box)
    noise = "(while [ ! -e /tmp/done ]; do git config a.b; done) &"
    step = "git -c alias.undo='reset -q --hard' undo && ! git diff --quiet"
    resets = f"for n in $(seq 8); do {step} || exit; done"
    ok(box.sh(f"{noise} {resets}; touch /tmp/done; wait"))
    assert box.git("status", "--short") == EDIT


def test_a_start_reads_only_the_files_that_have_changed(user_box):
    box, trace = user_box, user_box.outside / "trace"
    files = [box.write(f".claude/skills/{name}", "old\n") for name in ("same", "edited")]

    def opened():
        ok(box.host("strace", "-o", trace, "-e", "openat", STOCKADE, "run", "true"))
        return [file.name for file in files if f'{file.name}"' in trace.read_text()]

    assert opened() == ["same", "edited"]
    time.sleep(2.1)
    assert (opened(), opened()) == (["same", "edited"], [])
    before = files[1].stat()
    files[1].write_text("new\n")
    os.utime(files[1], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert opened() == ["edited"]
    script = (
        "cd .claude/skills; cat edited; cp -p same /tmp; echo bad > same; touch -r /tmp/same same"
    )
    assert (ok(box.sh(script)), held(box)) == ("new\n", [".claude/skills/same"])
