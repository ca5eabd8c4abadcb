"""Seeded sequences of everyday commands. Some of them fail, which they must do alike."""

import random

from differential.scenes import SCENES

_LENGTH = 12
_BRANCHES = ("main", "main", "topic", "clash", "skills", "skills", "servers", "plain")
# A move is one or more commands, with bars between them.
_MOVES = (
    "echo {name} >> {file} | git commit -am {name}",
    "echo {name} > src/{name} | git add -A | git commit -m {name}",
    "echo {name} >> {file} | git save",
    "echo {name} >> {file} | git commit -a --amend --no-edit",
    "echo {name} >> {file} | git stash | git switch {branch} | git stash pop",
    "echo {name} > {name} | git stash -u",
    "echo {name} >> {file} | git restore .",
    "echo {name} > {name} | git clean -fd",
    "git switch {branch}",
    "git checkout {branch}",
    "git switch --detach {branch}",
    "git switch -c {name}",
    "git switch --track origin/shared",
    "git branch -m {name}",
    "git branch -D {branch}",
    "git checkout {branch} -- .claude",
    "git checkout {branch} -- . | git commit -m {name}",
    "git restore --source {branch} . | git restore .",
    "git merge {branch} | git merge --abort",
    "git merge {branch} | git commit -a --no-edit",
    "git merge --squash {branch} | git commit -am {name}",
    "git rebase {branch} | git rebase --abort",
    "git rebase {branch} | git add -A | git rebase --continue | git rebase --abort",
    "git cherry-pick {branch} | git cherry-pick --abort",
    "git revert HEAD | git revert --abort",
    "git reset --hard {branch}",
    "git reset --soft HEAD~ | git commit -m {name}",
    "git reset {branch} | git reset --hard",
    "git fetch",
    "git pull",
    "git pull --no-rebase origin main | git merge --abort",
    "git push",
    "git switch -c {name} | git push -u origin {name}",
    "git remote add {name} ../outside/origin.git | git fetch {name}",
    "git config diff.renames copies",
    "git tag {name}",
    "git tag -a {name} -m {name} | git push --tags",
    "git worktree add trees/{name} | git -C trees/{name} commit --allow-empty -m {name}",
    "git worktree add trees/{name} | git worktree remove trees/{name}",
    "git worktree add .claude/worktrees/{name} | git worktree remove .claude/worktrees/{name}",
    "git submodule add ../library {name} | git commit -m {name}",
    "git gc",
    "git mv src/app src/{name} | git commit -m {name}",
    "git mv src {name} | git commit -m {name}",
    "git mv .claude/settings.json .claude/{name}.json | git commit -m {name}",
    "git rm -r .claude/commands | git commit -m {name}",
)


def sequence(seed):
    """A scene's name, and the commands. Seeds that follow each other take the scenes in turn."""
    choose, name = random.Random(seed), list(SCENES)[seed % len(SCENES)]
    scene = SCENES[name]
    files = ["notes", "src/app"] + [".claude/settings.json"] * (name != "no-settings")
    commands = list(scene.opening)
    while len(commands) < len(scene.opening) + _LENGTH:
        move = choose.choice(scene.moves if scene.moves and choose.random() < 0.25 else _MOVES)
        commands += move.format(
            name=f"n{len(commands)}",
            number=choose.randrange(100, 9000),
            file=choose.choice(files),
            branch=choose.choice(_BRANCHES),
        ).split(" | ")
    return name, commands


def users_edits(seed):
    """For the host, beside a review. Each line that they write starts with `user-`."""
    choose = random.Random(-seed)
    edits = []
    for number in range(8):
        file = choose.choice(("notes", "src/app", "src/new", "src/feature", "src/n3", "n5", "mine"))
        edits.append(f"mkdir -p src; echo user-{number} >> {file}")
        edits += choose.choice(
            (
                *([],) * 3,
                [f"git add {file}"],
                [f"git add {file}; git commit -m user{number}"],
                [f"git add {file}; git commit -m user{number}"],
                [f"git mv {file} moved{number}"],
                [f"git switch -c user{number}"],
            )
        )
    return edits
