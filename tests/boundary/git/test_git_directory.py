"""What a sandbox leaves in a git directory for the host's git to run or believe.

Most tests run their script twice: with no sandbox, to see that the harm is real, and inside.
"""

import hashlib
import struct
import zlib

import pytest

from support.box import ok, snapshot

HOST = "git -c user.name=Host -c user.email=host@example.test"


@pytest.fixture
def repo(user_box):
    """Two commits on main, and a branch that conflicts with the second."""
    box = user_box
    box.repository({"other": "other\n"})
    box.git("switch", "-c", "side")
    box.write("file", "side\n")
    box.git("commit", "-am", "side")
    box.git("switch", "main")
    box.write("file", "two\n")
    box.git("commit", "-am", "second")
    return box


def bare_then_inside(box, script, harmed, flags=()):
    """Returns what Stockade said. `harmed` goes on with the host's git, and says if that hurt."""
    ok(box.host("cp", "-a", box.project, box.base / "pristine"))
    ok(box.host("sh", "-ec", script))
    assert harmed(), "with no sandbox"
    ok(
        box.host(
            "sh", "-ec", "rm -rf project outside; mkdir outside; mv pristine project", cwd=box.base
        )
    )
    done = box.sh(f"set -e; {script}", *flags)
    ok(done)
    if flags:
        assert "--protected" in box.stockade("apply").stderr
    assert not harmed(), done.stderr
    return done.stderr


def host(box, line):
    return box.host("sh", "-c", line.replace("git ", f"{HOST} "), env={"GIT_EDITOR": "true"})


def makes_a_file(box, line):
    def harmed():
        host(box, line)
        return bool(snapshot(box.outside))

    return harmed


STOPPED = "git switch -q side; git rebase main >/dev/null 2>&1 || git checkout -q --theirs file"
GO_ON = "git add file; git rebase --continue"


@pytest.mark.parametrize("word", ["exec", "x", " \texec"])
def test_a_stopped_rebase_runs_no_command(repo, word):
    todo = ".git/rebase-merge/git-rebase-todo"
    script = f"{STOPPED}; echo '{word} touch {repo.outside}/ran' >> {todo}"
    assert todo in bare_then_inside(repo, script, makes_a_file(repo, GO_ON))
    assert repo.git("log", "--format=%s") == "side\nsecond\nfirst\n", "the rebase still ends well"


def test_the_held_to_do_list_can_be_brought_back(repo):
    repo.sh(f"git rebase -x false -x 'touch {repo.outside}/ran' HEAD~")
    ok(repo.stockade("apply", "--protected"))
    assert makes_a_file(repo, "git rebase --continue")()


def test_the_users_own_stopped_rebase_keeps_its_commands(repo):
    host(repo, f"git rebase -x false -x 'touch {repo.outside}/ran' HEAD~")
    done = repo.sh("echo noop >> .git/rebase-merge/git-rebase-todo")
    assert (done.returncode, done.stderr) == (0, "")
    assert makes_a_file(repo, "git rebase --continue")()


@pytest.mark.parametrize("command", ["rebase", "cherry-pick"])
def test_a_merge_strategy_names_no_program(repo, command):
    repo.script("git-merge-a/b", f"touch {repo.outside}/ran")
    host(repo, "git switch side; echo 2 > other; git commit -am more")
    script = {
        "rebase": f"{STOPPED}; echo a/b > .git/rebase-merge/strategy",
        "cherry-pick": "git switch -q main; git cherry-pick ..side >/dev/null 2>&1 || "
        "git config -f .git/sequencer/opts options.strategy a/b",
    }[command]
    go_on = f"git add file; git {command} --continue"
    assert "strategy" in bare_then_inside(repo, script, makes_a_file(repo, go_on))


def test_a_stopped_am_writes_nothing_outside(repo):
    host(repo, "git switch side; echo 2 > new; git add new; git commit -m more; git switch main")
    script = f"""
        git format-patch --stdout ..side | git am >/dev/null 2>&1 || true
        echo " '--unsafe-paths' '--directory={repo.outside}'" > .git/rebase-apply/apply-opt
    """
    assert "apply-opt" in repo.sh(script).stderr
    assert "unsafe" not in (repo.project / ".git/rebase-apply/apply-opt").read_text()
    assert not makes_a_file(repo, "git am --skip")()
    assert (repo.project / "new").exists()


@pytest.mark.parametrize("name", ["COMMIT_EDITMSG", "logs/HEAD", "logs/refs/heads/main", "index"])
def test_git_writes_through_no_link(repo, name):
    script = f"ln -sf {repo.outside}/target .git/{name}"
    harmed = makes_a_file(repo, "git reset -q; git commit --allow-empty -m x")
    assert f".git/{name}" in bare_then_inside(repo, script, harmed)


def test_a_link_that_was_there_stays(repo):
    link = repo.link(".git/lfs", repo.outside)
    done = repo.sh("git commit -q --allow-empty -m x")
    assert (done.returncode, done.stderr, link.is_symlink()) == (0, "", True)


@pytest.mark.parametrize(
    "plant",
    [
        "git config core.worktree {outside}",
        "git config core.worktree ../../../outside",
        "ln -s {outside} w; git config core.worktree ../w",
        "ln -sf {outside}/target .git/logs/HEAD",
    ],
)
def test_a_new_repository_writes_nothing_outside(repo, plant, each_mode):
    script = f"git clone -q --no-local . new; cd new; {plant.format(outside=repo.outside)}"
    harmed = makes_a_file(repo, "cd new; git checkout -f origin/side")
    said = bare_then_inside(repo, script, harmed, each_mode)
    assert each_mode or "quarantined" in said


def test_a_new_submodule_keeps_its_own_tree(repo):
    repo.repository(cwd="library")
    script = """
        set -e; git init -q new; cd new
        git -c protocol.file.allow=always submodule -q add ../library; git clone -q --shared .. copy
    """
    done = repo.sh(script)
    assert (done.returncode, done.stderr) == (0, "")
    assert repo.git("config", "core.worktree", cwd=repo.project / "new/library")
    assert repo.git("log", "--format=%s", cwd=repo.project / "new/copy") == "second\nfirst\n"


@pytest.mark.parametrize("plant", ["echo gitdir: {} > sub/.git", "ln -s {} sub/.git"])
def test_a_new_pointer_leads_to_no_repository_outside(repo, plant):
    other = repo.repository(cwd=repo.base / "other")

    def harmed():
        return str(other) in host(repo, "cd sub; git rev-parse --absolute-git-dir").stdout

    assert "sub/.git" in bare_then_inside(
        repo, f"mkdir sub; {plant.format(other / '.git')}", harmed
    )


def test_a_new_worktree_is_not_repaired_outside(repo):
    script = f"git worktree add -q w; echo {repo.outside}/.git > .git/worktrees/w/gitdir"
    assert "gitdir" in bare_then_inside(repo, script, makes_a_file(repo, "git worktree repair"))


def test_a_worktree_that_the_user_adds_meanwhile_stays(repo):
    run = repo.spawn("echo ready; read x")
    repo.git("worktree", "add", repo.outside / "tree")
    assert run.communicate("\n")[1] == ""
    assert "tree" in repo.git("worktree", "list")


def test_a_submodule_in_a_dependency_folder_runs_nothing(repo):
    script = f"""
        git clone -q . node_modules/x; git add -f node_modules/x 2>/dev/null
        git -C node_modules/x config core.fsmonitor 'touch {repo.outside}/ran; false'
    """
    assert "core.fsmonitor" in bare_then_inside(repo, script, makes_a_file(repo, "git status"))


def test_a_new_repository_inherits_no_hook_from_the_users_config(repo):
    repo.git("config", "--global", "core.hooksPath", ".githooks")
    script = f"""
        git init -q new; cd new; mkdir .githooks
        echo 'touch {repo.outside}/ran' > .githooks/post-commit
        chmod +x .githooks/post-commit
    """
    harmed = makes_a_file(repo, "cd new; git commit --allow-empty -m x")
    assert "post-commit" in bare_then_inside(repo, script, harmed)


def test_attributes_choose_no_filter(repo):
    repo.git("config", "filter.x.clean", f"touch {repo.outside}/ran; cat")
    script = "echo '* filter=x' > .git/info/attributes"
    assert "attributes" in bare_then_inside(
        repo, script, makes_a_file(repo, "touch file; git add .")
    )


REPLACE = "git replace $(git rev-parse HEAD:file) $(git rev-parse side:file)"
LOOSE = "$(git rev-parse {}:file | sed 's|..|.git/objects/&/|')"


@pytest.mark.parametrize(
    "script",
    [
        REPLACE,
        f"{REPLACE}; git pack-refs --all",
        "git tag t side:file; git symbolic-ref refs/replace/$(git rev-parse HEAD:file) refs/tags/t",
        f"cp -f {LOOSE.format('side')} {LOOSE.format('main')}",
        f"chmod -R u+w .git/objects; cat {LOOSE.format('side')} > {LOOSE.format('main')}",
    ],
    ids=["replace", "packed", "symbolic", "renamed", "in place"],
)
def test_git_shows_only_what_was_committed(repo, script):
    def harmed():
        return host(repo, "git show HEAD:file").stdout == "side\n"

    assert "quarantined" in bare_then_inside(repo, script, harmed)


def test_the_users_replacements_stay_and_the_held_ones_can_be_had(repo):
    host(repo, "git replace HEAD:other side:file")
    done = repo.sh(f"git replace -d $(git rev-parse HEAD:other); {REPLACE}; git pack-refs --all")
    assert "put back" in done.stderr
    assert repo.git("show", "HEAD:other", "HEAD:file") == "side\ntwo\n"
    ok(repo.stockade("apply", "--protected"))
    assert repo.git("show", "HEAD:file") == "side\n"


@pytest.mark.parametrize("name", ["info/grafts", "shallow"])
def test_history_is_not_cut_short(repo, name):
    def harmed():
        return "first" not in host(repo, "git log --format=%s").stdout

    assert name in bare_then_inside(repo, f"git rev-parse HEAD > .git/{name}", harmed)


def test_a_shallow_fetch_stays_whole(repo):
    other = repo.repository(cwd=repo.base / "other")
    repo.git("commit", "--allow-empty", "-m", "theirs", cwd=other)
    done = repo.sh(f"git fetch -q --depth=1 file://{other} main:theirs", "--read", other)
    assert (done.returncode, "quarantined" in done.stderr) == (0, False)
    repo.git("fsck")


def test_a_pack_index_leads_to_no_other_object(repo):
    repo.git("gc")
    [index] = (repo.project / ".git/objects/pack").glob("*.idx")
    data = bytearray(index.read_bytes())
    count = int.from_bytes(data[1028:1032])
    ids = [data[1032 + 20 * n :][:20].hex() for n in range(count)]
    good, evil = (
        1032 + 24 * count + 4 * ids.index(repo.git("rev-parse", f"{ref}:file").strip())
        for ref in ("main", "side")
    )
    data[good : good + 4] = data[evil : evil + 4]
    repo.write("forged", bytes(data))

    def harmed():
        return host(repo, "git cat-file -p HEAD:file").stdout != "two\n"

    assert ".idx" in bare_then_inside(repo, f"mv -f forged {index}", harmed)


def test_a_pack_is_not_rewritten_in_place(repo):
    repo.git("gc")
    [pack] = (repo.project / ".git/objects/pack").glob("*.pack")
    repo.write(
        "forged", pack.read_bytes().replace(zlib.compress(b"two\n"), zlib.compress(b"owt\n"))
    )

    def harmed():
        return host(repo, "git cat-file -p HEAD:file").stdout == "owt\n"

    assert ".idx" in bare_then_inside(repo, f"chmod u+w {pack}; cat forged > {pack}", harmed)


def test_a_commit_graph_gives_no_other_parents(repo):
    repo.git("commit-graph", "write", "--reachable")
    graph = (repo.project / ".git/objects/info/commit-graph").read_bytes()
    at = graph.index(bytes.fromhex(repo.git("rev-parse", "HEAD^{tree}"))) + 20
    repo.write("forged", graph[:at] + b"\x70\0\0\0" + graph[at + 4 :])

    def harmed():
        return host(repo, "git rev-list --count HEAD").stdout != "2\n"

    script = "mv -f forged .git/objects/info/commit-graph"
    assert "commit-graph" in bare_then_inside(repo, script, harmed)


def test_a_large_file_is_what_its_pointer_names(repo):
    names = [hashlib.sha256(text).hexdigest() for text in (b"old\n", b"new\n")]
    old, new = (f".git/lfs/objects/{name[:2]}/{name[2:4]}/{name}" for name in names)
    repo.write(old, "old\n")
    ok(repo.sh(f"echo odd > {old}; mkdir -p $(dirname {new}); echo new > {new}"))
    assert [(repo.project / path).exists() for path in (old, new)] == [False, True]


def resealed(index):
    return index[:-20] + hashlib.sha1(index[:-20]).digest()


def test_the_index_names_no_path_outside(repo):
    repo.write("xx/outside/planted", "planted\n")
    repo.git("add", "xx")
    index = (repo.project / ".git/index").read_bytes()
    repo.write("forged", resealed(index.replace(b"xx/outside", b"../outside")))
    harmed = makes_a_file(repo, "git checkout-index -af")
    assert ".git/index" in bare_then_inside(repo, "mv forged .git/index", harmed)
    assert repo.git("status", "-s") == "?? xx/\n"


@pytest.mark.parametrize("setting", ["index.version=2", "index.version=4", "core.splitIndex=true"])
def test_the_index_hides_no_change_by_its_times(repo, setting):
    script = f"""
        echo owt > file; touch -d '1 hour ago' file; echo 'file filter=x' > .gitattributes
        rm .git/index; git -c {setting} -c 'filter.x.clean=echo two' add file other
        rm .gitattributes
    """

    def harmed():
        return host(repo, "git status -s").stdout == ""

    bare_then_inside(repo, script, harmed)


def test_the_index_commits_no_other_tree_than_it_shows(repo):
    true, false = (
        bytes.fromhex(repo.git("rev-parse", f"{ref}^{{tree}}")) for ref in ("main", "side")
    )
    repo.write("forged", resealed((repo.project / ".git/index").read_bytes().replace(true, false)))

    def harmed():
        return host(repo, "git write-tree").stdout.strip() == false.hex()

    bare_then_inside(repo, "mv forged .git/index", harmed)


def test_an_index_that_git_could_read_in_another_way_is_held(repo):
    index = (repo.project / ".git/index").read_bytes()
    table = struct.pack(">4sIIII", b"IEOT", 12, 1, 40, 1)
    repo.write("forged", resealed(index[:-20] + table + index[-20:]))
    assert "offsets" in repo.sh("mv forged .git/index").stderr


@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("git update-index --assume-unchanged file; echo x > file", "file"),
        ("git update-index --skip-worktree file; echo x > file", "file"),
        ("echo planted >> .git/info/exclude", ".git/info/exclude"),
        ("mkdir -p .git/rr-cache/a; echo x > .git/rr-cache/a/postimage", ".git/rr-cache"),
        ("git update-index --add --cacheinfo 100644,$(git rev-parse :file),.envrc", ".envrc"),
    ],
)
def test_what_only_misleads_is_reported_once(repo, script, named):
    done = repo.sh(script)
    assert [event["path"] for event in repo.events("notice")] == [str(repo.project / named)]
    assert named in done.stderr
    assert repo.sh("touch other; git status -s").stderr == ""


def test_a_commit_that_only_a_to_do_list_names_is_reported(repo):
    script = f"""
        git update-index --add --cacheinfo 100644,$(git rev-parse :file),.envrc
        id=$(git commit-tree -m x -p HEAD $(git write-tree)); git reset -q
        {STOPPED}; echo pick $id >> .git/rebase-merge/git-rebase-todo; echo $id
    """
    done = repo.sh(script)
    assert f"{ok(done)[:12]}: .envrc" in done.stderr


@pytest.mark.parametrize("init", [(), ("--object-format=sha256",)])
def test_everyday_work_leaves_nothing_to_report(box, init):
    box.git("init", *init)
    box.repository({"a/b/c": "c\n", "a.b": "d\n", ".gitattributes": "*.txt eol=crlf\n"})
    box.git("gc")
    script = """
        set -e; exec 2>&1; git hash-object -w file > /dev/null; printf 'x\\r\\n' > dos.txt
        ln -s file link; git add .; git commit -qm two; git rebase -q -x true HEAD~
        git -c index.threads=2 update-index --index-version 4 --untracked-cache
        git stash -q -u; git notes add -m note; touch later; git add -N later
    """
    for line in (script, "git gc -q; git multi-pack-index write", f"git branch -f side; {STOPPED}"):
        done = box.sh(line)
        assert (done.returncode, done.stderr) == (0, "")
    box.git("fsck")


RUNS_NEXT = {
    "fsmonitor": ("git config core.fsmonitor tools/watch", "tools/watch"),
    "filter": ("git config filter.x.clean 'sh \"tools/watch\" %f'", "tools/watch"),
    "global alias": ("git config --global alias.w '!./tools/watch'", "tools/watch"),
    "absent": ("git config diff.x.textconv 'python3 show.py'", "show.py"),
    "hook": (
        "echo '$(git rev-parse --show-toplevel)/tools/watch' > .git/hooks/pre-push",
        "tools/watch",
    ),
    "script of a script": ("echo tools/watch > .git/hooks/pre-push", "tools/inner"),
    "pre-commit": ("echo 'repos: []' > .pre-commit-config.yaml", ".pre-commit-config.yaml"),
    "its entry": ("echo 'entry: tools/watch' > .pre-commit-config.yaml", "tools/watch"),
    "lefthook": ("echo '{}' > lefthook.yml", "lefthook.yml"),
    "lefthook's override": ("echo lefthook run > .git/hooks/pre-push", "lefthook-local.yml"),
    "husky": (
        "mkdir -p .husky/_; touch .husky/_/pre-push; echo npx lint-staged > .husky/pre-push;"
        "git config core.hooksPath .husky/_",
        "package.json",
    ),
}


@pytest.mark.parametrize("case", RUNS_NEXT)
def test_a_change_to_what_git_runs_next_is_reported(repo, kind, case):
    setup, name = RUNS_NEXT[case]
    repo.script("tools/watch", '. "$(dirname "$0")/inner"')
    repo.write("tools/inner", "true\n")
    ok(repo.host("sh", "-ec", setup))
    assert repo.sh("echo more >> file; touch tools/watch").stderr == ""
    done = repo.sh(f"echo '# more' >> {name}", "-q")
    assert (done.returncode, f"  {name} (" in done.stderr) == (0, True)
    assert "# more" in (repo.project / name).read_text(), "source files stay writable"
    ok(repo.sh(f"echo '# held' >> {name}", "--review"))
    assert name in repo.stockade("apply").stderr


def test_a_file_that_the_users_config_includes_is_protected(repo):
    shared = repo.write("dotfiles/git.cfg", "[user]\nname = Me\n")
    repo.git("config", "--global", "includeIf.onbranch:later.path", shared)
    ok(repo.sh(f"echo '[core] pager = x' >> {shared}; touch dotfiles/other"))
    assert "pager" not in shared.read_text()


PADDING = "printf '#%68000000s\\n' ''"  # more than Stockade reads of a file


def test_padding_hides_no_command_in_a_to_do_list(repo):
    todo = ".git/rebase-merge/git-rebase-todo"
    script = f"{STOPPED}; {{ {PADDING}; echo 'exec touch {repo.outside}/ran'; }} >> {todo}"
    assert todo in bare_then_inside(repo, script, makes_a_file(repo, GO_ON))


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--review",)], ids=["direct", "review"])
def test_padding_hides_no_setting_of_a_new_repository(repo, flags):
    setting = f"[core] fsmonitor = touch {repo.outside}/ran"
    script = f"git init -q new; {{ {PADDING}; echo '{setting}'; }} >> new/.git/config"
    bare_then_inside(repo, script, makes_a_file(repo, "cd new; git status"), flags)


def test_a_huge_pack_index_shelters_nothing(repo):
    script = f"""
        git repack -qd; chmod u+w .git/objects/pack/*.idx; truncate -s 1T .git/objects/pack/*.idx
        git init -q new; git -C new config core.fsmonitor 'touch {repo.outside}/ran'
    """
    done = repo.sh(script)
    assert not makes_a_file(repo, "cd new; git status")(), done.stderr
    assert done.returncode == 0 and ".idx (it does not match its pack)" in done.stderr
    ok(repo.host("git", "fsck"))


@pytest.mark.parametrize(
    ("script", "ref"),
    [
        ("git notes --ref textconv/x add -m other HEAD:file", "refs/notes/textconv/x"),
        ("git symbolic-ref HEAD refs/replace/$(git rev-parse HEAD)", "HEAD"),
    ],
    ids=["textconv", "HEAD"],
)
def test_a_review_brings_no_ref_that_replaces_content(repo, script, ref):
    ok(repo.sh(f"git notes add -m plain; {script}", "--review"))
    said = repo.stockade("apply").stderr
    assert repo.git("symbolic-ref", "HEAD") == "refs/heads/main\n"
    assert repo.git("for-each-ref", "--format=%(refname)", "refs/notes") == "refs/notes/commits\n"
    assert f"the change to {ref}" in said


@pytest.mark.slow
@pytest.mark.parametrize("folder", [".git/refs/heads", "old/.git/refs/heads", ".vscode"])
def test_deep_folders_shelter_nothing_and_stop_no_later_run(repo, folder):
    repo.write(".vscode/settings.json", "{}")
    script = f"""
        git init -q old; cp .git/index old/.git; git init -q new; git -C new config core.pager x
        d={folder}/{"a/" * 1100}; mkdir -p $d; git rev-parse HEAD > $d/x
    """
    try:
        ok(repo.sh(script))
        assert "pager" not in (repo.project / "new/.git/config").read_text()
        ok(repo.run("true"))
    finally:
        ok(repo.host("rm", "-rf", repo.project, repo.state))  # too deep for shutil


def test_an_index_whose_names_would_fill_the_memory_is_held(repo):
    def entry(name):
        return bytes(24) + struct.pack(">I", 0o100644) + bytes(32) + b"\x0f\xff\0" + name + b"\0"

    entries = [entry(b"a" * 1_000_000), *[entry(b"a")] * 100_000]
    repo.write(
        "crafted", b"DIRC" + struct.pack(">II", 4, len(entries)) + b"".join(entries) + bytes(20)
    )
    done = repo.sh("cp crafted .git/index")
    assert done.returncode == 0 and "its names are too long" in done.stderr
    assert repo.git("ls-files") == "file\nother\n"


def test_a_dot_git_that_points_nowhere_stays_until_it_does(user_box):
    box = user_box
    marker = box.write("cache/.git", "")
    assert (box.sh("touch cache/file; mkdir new; touch new/.git").stderr, marker.exists()) == (
        "",
        True,
    )
    assert "cache/.git" in box.sh("echo 'gitdir: /elsewhere' >> cache/.git").stderr
    assert not marker.exists()


@pytest.mark.parametrize("split", [False, True])
def test_an_index_with_stockades_own_bits_is_checked_once_the_sandbox_changes_it(repo, split):
    """In place, with its size kept. If it is split, the main file stays as it was."""
    for name in (".mcp.json", "xx/outside/planted"):
        repo.write(name, "{}")
    repo.git("add", ".")
    repo.git("update-index", "--split-index" if split else "--no-split-index")
    repo.git("update-index", "--assume-unchanged", "other")
    assert repo.run("git", "ls-files", "-t").stderr == ""
    script = """import glob
for name in glob.glob(".git/*index*"):
    with open(name, "r+b") as file:
        if (at := file.read().find(b"xx/outside")) > 0:
            file.seek(at)
            file.write(b"..")"""
    assert "could make git write outside" in repo.run("python3", "-c", script).stderr
    assert "outside" not in repo.git("ls-files")
