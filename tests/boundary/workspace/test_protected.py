"""Protected names that appear, and covered files that the host replaces."""

import json
import os
import signal
import time

import pytest

from support import helpers, system, tiers
from support.box import CANARY, ok, refused, snapshot


def held(box):
    return [change["path"] for change in json.loads(ok(box.stockade("diff", "--json")))["changes"]]


def test_no_placeholder_before_during_or_after(box):
    box.repository({".env": "a"})
    box.write("sub/.env")
    before = snapshot(box.project)
    launcher = box.spawn("echo ready; sleep 600", "--protect", ".agent/settings.json")
    tree = system.descendants(launcher.pid)
    assert snapshot(box.project) == before
    launcher.kill()
    box.wait_until_gone(tree)
    assert snapshot(box.project) == before


@pytest.mark.parametrize(
    "name",
    [".mcp.json", ".claude/settings.json", "a/b/.vscode/tasks.json", "Makefile", "x/my.plan"],
)
def test_what_appears_is_quarantined_at_once_and_can_be_brought_back(box, name):
    flags = ("--protect", "Makefile", "--protect", "**/*.plan")
    assert box.explain(name, *flags)["verdict"] == "detected"
    assert "--review" in box.explain(name, *flags)["hint"]
    script = (
        f"mkdir -p $(dirname {name}); echo planted > {name}; touch ordinary; echo ready; read x"
    )
    launcher = box.spawn(script, *flags, "--fail-on-block")
    system.until(lambda: not (box.project / name).exists())
    errors = launcher.communicate("\n")[1]
    assert (launcher.returncode, name in errors) == (123, True)
    assert (box.project / "ordinary").exists()
    assert not (box.project / ".claude").exists()
    assert "+planted" in ok(box.stockade("diff"))
    ok(box.stockade("apply"))
    assert not (box.project / name).exists()
    ok(box.stockade("apply", "--protected"))
    assert (box.project / name).read_text() == "planted\n"


@pytest.mark.parametrize(
    "script",
    [
        "mkdir d; echo x > d/tasks.json; mv d .vscode",
        "mkdir d; echo x > d/tasks.json; ln -s d .vscode",
        "mkdir -p node_modules/d/.vscode; echo x > node_modules/d/.vscode/tasks.json; "
        "mv node_modules/d/.vscode .",
        "mkdir .vscode; exec 3> .vscode/tasks.json; chmod 0 .vscode/tasks.json .vscode; echo x >&3",
        pytest.param(
            "mkdir -m 300 .vscode; echo x > .vscode/tasks.json; chmod 500 .",
            marks=tiers.skip("A folder that you may not list", "vm"),
        ),
        "mkdir .vscode; touch other; ln other .vscode/tasks.json",
        "seq 20000 | xargs touch; mkdir .vscode; touch .vscode/tasks.json",
    ],
    ids=["moved", "link", "dependency", "closed", "unlisted", "hard-link", "flood"],
)
def test_no_way_of_making_it_escapes(box, script):
    launcher = box.spawn(f"{script}; echo ready; read x")
    system.until(lambda: not os.path.lexists(box.project / ".vscode/tasks.json"))
    launcher.communicate("\n")
    assert not os.path.lexists(box.project / ".vscode/tasks.json")
    assert len(held(box)) == 1


def test_dependency_folders_and_unprotected_paths_are_left_alone(box):
    names = ("node_modules/a/.claude/settings.json", ".vscode/settings.json")
    script = "; ".join(f"mkdir -p $(dirname {name}); echo x > {name}" for name in names)
    done = box.sh(script, *box.profile("filesystem: {unprotect: .vscode/settings.json}"))
    assert (done.returncode, done.stderr) == (0, "")
    assert all((box.project / name).exists() for name in names)


def test_a_deeper_grant_or_unprotect_is_not_swept_away(box):
    names = ("docs/drafts/old", "x/gen/out/old", ".claude/notes/old")
    for name in names:
        box.write(name)
    rules = 'protect: [docs, "**/gen"], write: [docs/drafts, x/gen/out], unprotect: .claude/notes'
    script = "touch docs/drafts/new x/gen/out/new .claude/notes/new docs/drafts/.mcp.json"
    ok(box.sh(script, *box.profile(f"filesystem: {{{rules}}}")))
    assert held(box) == ["docs/drafts/.mcp.json"]
    assert len([*box.project.rglob("old"), *box.project.rglob("new")]) == 6


def test_the_users_own_file_is_kept_across_filesystems_and_repeats(box):
    gone = "while [ -e .envrc ]; do sleep 0.01; done"
    with system.tmpfs(box.outside, box.uid):
        box.env["XDG_STATE_HOME"] = box.outside
        ok(box.sh(f"echo first > .envrc; {gone}; exec 3> .envrc; echo a >&3; {gone}; echo b >&3"))
        assert "first" in ok(box.host("grep", "-rhx", "first", box.outside))
        ok(box.stockade("apply", "--protected"))
    assert (box.project / ".envrc").read_text() == "a\nb\n"


def test_the_last_sweep_survives_the_launcher(box):
    launcher = box.spawn("touch .mcp.json; echo ready; sleep 600")
    tree = system.descendants(launcher.pid)
    launcher.kill()
    box.wait_until_gone(tree)
    assert held(box) == [".mcp.json"]


@pytest.mark.parametrize(
    ("deed", "left"),
    [
        ("echo x > a/b/.envrc", "a/b/.envrc"),
        ("mkdir -p a/b/c/d; echo x > a/b/c/d/.envrc", "a/b/c/d/.envrc"),
        ("mv a .vscode", ".vscode/tasks.json"),
        ("mv a old; mv node_modules a", "a/b/.mcp.json"),
        (
            "mv a/b node_modules/c; echo x > node_modules/c/.envrc; mv node_modules/c a/b",
            "a/b/.envrc",
        ),
        ("echo x > a/b/.envrc; chmod 0 a/b a", "a/b/.envrc"),
        ("mkdir c/objects c/refs", "c/config"),
    ],
)
def test_the_last_sweep_finds_what_the_watcher_had_no_time_for(user_box, deed, left):
    """It lists only the folders in which something happened, so these are old ones."""
    box = user_box
    for name in ("a/tasks.json", "a/b/file", "node_modules/b/.mcp.json", "c/HEAD"):
        box.write(name, "ref: refs/heads/main\n")
    box.write("c/config", "[core]\nfsmonitor = ./evil\n")
    time.sleep(0.05)
    run = box.spawn(f"echo ready; read x; {deed}")
    found = system.descendants(run.pid)
    [watcher] = helpers.named(run.pid, "watcher")
    os.kill(watcher, signal.SIGSTOP)
    print(file=run.stdin, flush=True)
    box.wait_until_gone([pid for pid, (_, name) in found.items() if name == "sh"])
    os.kill(watcher, signal.SIGCONT)
    run.communicate()
    assert left in held(box)
    assert (box.project / "node_modules/b/.mcp.json").exists() == ("old" not in deed)


@pytest.mark.parametrize("mode", [0o733, 0o700], ids=["writable", "closed"])
def test_another_users_unreadable_folder_below_one_that_the_sandbox_closes(user_box, mode):
    """Nobody can see what was put there. That matters only if something could be."""
    box = user_box
    (box.mkdir("a") / "theirs").mkdir()
    (box.project / "a/theirs").chmod(mode)
    box.mkdir("node_modules")
    os.rename(box.project / "a", box.project / "node_modules/a")
    crash_after(box, "mv node_modules/a a; echo x > a/theirs/.envrc; chmod 0 a")
    planted = (box.project / "a/theirs/.envrc").exists()
    assert planted == (mode == 0o733)
    done = box.run("true")
    assert ("theirs needs a look" in done.stderr) == planted, done.stderr


def test_another_users_folder_that_can_be_listed_but_not_entered_needs_no_look(user_box):
    box = user_box
    theirs = box.mkdir("node_modules/a") / "theirs"
    (theirs / "below").mkdir(parents=True)
    theirs.chmod(0o744)
    crash_after(box, "mv node_modules/a a; echo x > stockade.yaml")
    done = box.run("true")
    assert (ok(done), "quarantined 1" in done.stderr) == ("", True)
    assert "needs a look" not in done.stderr


def crash_after(box, deed):
    """Stockade is stopped while the sandbox does it, and then killed."""
    launcher = box.spawn(f"echo ready; read x; {deed}; echo made; sleep 600")
    tree = system.descendants(launcher.pid)
    ours = [p for p in helpers.outside(launcher.pid) if p not in tree or "stockade" in tree[p][1]]
    system.kill(ours, signal.SIGSTOP)
    print(file=launcher.stdin, flush=True)
    assert launcher.stdout.readline() == "made\n"
    system.kill(ours, signal.SIGKILL)
    box.wait_until_gone(tree)


def test_after_a_crash_the_next_start_sweeps(box):
    box.spawn("echo ready; read _", cwd=box.mkdir(box.base / "another"))  # its record is held
    crash_after(box, "echo x > stockade.yaml")
    assert (box.project / "stockade.yaml").exists()
    done = box.run("ls")
    assert (ok(done), "quarantined 1" in done.stderr) == ("", True)


def test_a_linked_profile_or_secret_cannot_be_redirected(box):
    secret = box.write(box.outside / "secret")
    box.write("cfg/real.yaml", "version: 1\n")
    box.write("cfg/production")
    box.link("in/p.yaml", "../cfg/real.yaml")
    box.link(".env", "cfg/production")
    script = f"""
        cat {secret} cfg/production; mv in away; rm .env in/p.yaml
        echo 'filesystem: {{read: {secret}}}' > in/p.yaml
    """
    for _ in range(2):
        assert CANARY not in box.sh(script, "-p", "in/p.yaml").stdout
    assert os.readlink(box.project / "in/p.yaml") == "../cfg/real.yaml"


def test_a_planted_repository_does_not_shed_the_projects_profile(box):
    box.repository({"stockade.yaml": "filesystem: {deny: sub/key}\n"})
    box.write("sub/key")
    ok(box.stockade("trust"))
    assert box.sh("cat key; git init -q", cwd=box.project / "sub").stdout == ""
    refused(box.sh("cat key", cwd=box.project / "sub"), "would not apply")


def test_granting_a_protected_folder_does_not_unprotect_it(box):
    settings = box.write(box.home / ".claude/settings.json", "{}")
    script = f"echo x > {settings}"
    for grant in (settings, settings.parent):
        box.sh(script, "--write", grant)
        assert settings.read_text() == "{}"
    ok(box.sh(script, "--write", settings, *box.profile(f"filesystem: {{unprotect: {settings}}}")))


def replace(path, content):
    draft = path.parent.parent / "outside/draft"
    draft.write_text(content)
    os.chown(draft, path.parent.stat().st_uid, path.parent.stat().st_gid)
    draft.rename(path)


def remounts(box):
    return [os.path.basename(event["path"]) for event in box.events("remount")]


@tiers.skip("Your saves")
def test_the_mounts_come_back_when_the_host_replaces_files(box):
    hidden, protected, folder = (
        box.write(".env"),
        box.write(".mcp.json"),
        box.write("vault/key").parent,
    )
    granted = box.write(box.outside / "granted", "old\n")
    script = f"echo ready; read x; cat .env vault/* {granted}; echo x >> .mcp.json; mv .env y; true"
    launcher = box.spawn(script, "--read", granted, "--deny", folder)
    helpers.settle_asleep(launcher.pid)  # a whole folder is forgiven only if it was seen to be idle
    for path in (hidden, protected):
        replace(path, CANARY)
    box.write(box.outside / "new", "new\n").rename(granted)
    (folder / "key").unlink()
    box.write(box.outside / "vault/key").parent.rename(folder)
    system.until(lambda: len(remounts(box)) == 3 or launcher.poll())
    assert launcher.poll() is None, launcher.stderr.read()
    shell = next(pid for pid, (_, n) in system.descendants(launcher.pid).items() if n == "sh")
    system.until(lambda: system.run("cat", f"/proc/{shell}/root{granted}") == "new\n")
    assert launcher.communicate("\n")[0] == "# Hidden by Stockade.\nnew\n"
    assert launcher.returncode == 0
    assert hidden.read_text() == protected.read_text() == CANARY


def test_the_host_can_use_git_config_beside_a_busy_sandbox(box):
    box.repository()
    script = "echo ready; until [ -e go ]; do git status -s; done; git config a.inside 1; true"
    launcher = box.spawn(script)
    for number in range(5):
        box.git("config", f"a.key{number}", "1")
        system.until(lambda count=number: len(remounts(box)) > count)
    box.write("go")
    assert launcher.wait(20) == 0
    assert "inside" not in box.git("config", "-l")
    assert not list(box.project.glob(".git/*.lock"))


@pytest.mark.parametrize(
    ("name", "attempt"),
    [(".env", "grep -q canary .env"), (".mcp.json", "echo x 2>/dev/null >> .mcp.json")],
)
def test_using_the_window_stops_the_run(box, name, attempt):
    path = box.write(name, "old")
    launcher = box.spawn(f"echo ready; read x; {attempt} && echo used; sleep 600")
    # Holding the watcher back makes the window as wide as the test needs.
    ours = helpers.named(launcher.pid, "watcher")
    for pid in ours:
        os.kill(pid, signal.SIGSTOP)
    replace(path, CANARY)
    print(file=launcher.stdin, flush=True)
    assert launcher.stdout.readline() == "used\n"
    for pid in ours:
        os.kill(pid, signal.SIGCONT)
    assert launcher.wait(20) == 125
    assert "may have used it" in launcher.stderr.read()


def test_a_protected_file_that_the_host_deleted_is_watched_from_then_on(box):
    path = box.write(".mcp.json")
    launcher = box.spawn("echo ready; read x; echo planted > .mcp.json")
    path.unlink()
    for _ in range(2):  # it notices, and then gives an editor a moment to write the file again
        helpers.settle(launcher.pid)
    launcher.communicate("\n")
    assert held(box) == [".mcp.json"]


def test_the_host_may_rename_a_folder_with_protected_files(box):
    box.write("a/.mcp.json")
    launcher = box.spawn("echo ready; read x; echo x >> b/.mcp.json; true")
    (box.project / "a").rename(box.project / "b")
    assert "quarantined" not in launcher.communicate("\n")[1]
    assert (box.project / "b/.mcp.json").read_text() == CANARY
