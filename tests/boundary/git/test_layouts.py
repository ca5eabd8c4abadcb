"""Every layout of a repository opens inside, at once or with the grant that a warning names."""

import re
import shlex

import pytest

from support.box import ok

# Each runs in an empty folder, beside the repository ../outside, and makes `w` the place to work.
OPEN = {
    "bare worktree": "git clone --bare $O b.git; git -C b.git worktree add ../w main",
    "submodule worktree": "super; git -C s/m worktree add ../../w",
    "sparse submodule": "super; git -C s/m sparse-checkout set d; ln -s s/m w",
    "nested submodule": "super; git init w; cd w; git submodule add ../s s; git commit -m s;"
    "git submodule update --init --recursive; git submodule absorbgitdirs",
    "relative worktree": "git clone $O c; git -C c worktree add ../w;"
    "echo gitdir: ../c/.git/worktrees/w >w/.git;"
    "echo ../../../../w/.git >c/.git/worktrees/w/gitdir",
    "sparse partial": "git clone --sparse --filter=blob:none file://$O w",
    "shallow split": "git clone --depth 1 file://$O w; git -C w config core.splitIndex true",
    "sha256": "git init --object-format=sha256 w; git -C w commit --allow-empty -m first",
}
WARNED = {
    "shared": "git clone --shared $O c; git clone --shared c w",
    "separate": "git clone --separate-git-dir g $O w",
    "linked": "git clone $O w; mv w/.git g; ln -s ../g w/.git",
    "below the top": "git clone $O c; ln -s c/d w",
    "variables": "git clone $O w; mv w/.git g",
}
WORK = """
    set -e; git log --oneline >/dev/null; echo x > new; git add new; git commit -qm inside
    git switch -qc topic --track; git stash list; git status -s
"""


def build(box, recipe):
    box.repository({"d/f": "", "e/f": "e"}, cwd=box.outside)
    box.git("config", "uploadpack.allowFilter", "true", cwd=box.outside)
    box.git("config", "--global", "protocol.file.allow", "always")
    helper = "super() { git init s; git -C s submodule add $O m; git -C s commit -m m; }"
    ok(box.host("sh", "-ec", f"{helper}; {recipe}", env={"O": box.outside}))
    return (box.project / "w").resolve()


@pytest.mark.parametrize("name", OPEN)
def test_it_opens(user_box, name):
    start = build(user_box, OPEN[name])
    done = user_box.sh(WORK, cwd=start)
    assert (ok(done), done.stderr) == ("", "")
    assert user_box.git("log", "-1", "--format=%s", "@{u}", cwd=start) == "inside\n"


@pytest.mark.parametrize("name", WARNED)
def test_a_warning_names_the_grant(user_box, name):
    box = user_box
    start = build(box, WARNED[name])
    env = {"GIT_DIR": box.project / "g", "GIT_WORK_TREE": start} if name == "variables" else {}
    done = box.sh("git log", "-C", start, cwd=start, env=env)
    assert done.returncode == 128
    flags = shlex.split(" ".join(re.findall(r"--(?:read|write|env) \S+", done.stderr)))
    done = box.sh(WORK, "-C", start, *flags, cwd=start, env=env)
    assert (ok(done), done.stderr) == ("", "")
    assert box.git("log", "-1", "--format=%s", cwd=start, env=env) == "inside\n"


def test_honest_work_is_neither_held_nor_reported(user_box):
    start = build(user_box, "git clone $O w")
    script = """
        set -e; exec >/dev/null 2>&1
        for n in 1 2 3; do echo $n > file; git commit -qam $n; done
        git notes add -m note; git tag -a -m t t; git bisect start HEAD HEAD~3; git bisect reset
        git remote set-head origin main; git pack-refs --all; git gc; git commit-graph write
        git multi-pack-index write; git maintenance run; git update-index --untracked-cache
        git worktree add a; git worktree move a b; git -C b sparse-checkout set d
        git worktree lock b; git worktree add --detach c; git worktree remove c
        git clone --mirror . m.git; git clone --depth 1 --sparse file://$PWD s; git init --shared i
        git clone --shared . shared; git config pull.rebase true; echo x > file; git stash
        git switch -c side HEAD~2; echo y > file; git commit -am y; git rebase main || true
    """
    done = user_box.sh(script, cwd=start)
    assert (ok(done), done.stderr) == ("", "")


def test_a_new_repository_keeps_only_the_hooks_that_lfs_wrote(user_box):
    script = """
        git init -q new; cd new; git lfs install; cd .git/hooks
        sed -i 's/This repository/$(id)/' post-commit; echo id >> post-merge
    """
    ok(user_box.sh(script))
    hooks = (user_box.project / "new/.git/hooks").iterdir()
    assert {hook.name for hook in hooks if not hook.suffix} == {"pre-push", "post-checkout"}
