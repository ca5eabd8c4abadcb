"""Lived-in repositories. Each is built once, and then copied into place for every play."""

import shutil
from pathlib import Path
from typing import NamedTuple

from differential.player import FIXED
from support import system
from support.box import ok
from support.system import TOOLS

MODULES = TOOLS / "node/node_modules"
GRANTS = ("--read", MODULES, "--read", TOOLS / "pre-commit")

# `main` is one commit behind its remote. `topic` and `clash` leave the agents' settings alone,
# `skills` changes the folder, `servers` changes the single file, and `plain` has neither.
_HISTORY = """
    git config --global user.name Dev
    git config --global user.email dev@example.test
    git config --global init.defaultBranch main
    git config --global protocol.file.allow always
    git config --global pull.rebase true
    git config --global alias.save 'commit -a -m saved'
    save() { git add -A; git commit -qm "$1"; }
    put() { mkdir -p "$(dirname "$1")"; echo "$2" > "$1"; }
    git init -q ../outside/library
    (cd ../outside/library; put code 1; save one; put code 2; save two)
    git init -q --bare ../outside/origin.git
    git init -q
    git remote add origin "file://$(realpath ../outside/origin.git)"
    put .gitignore "$(printf 'trees/\\n*.log\\n.claude/worktrees/')"
    put notes 1; put src/app 1
    put .claude/settings.json '{}'; put .claude/commands/old.md old; put .mcp.json '{}'
    FIRST
    save first
    branch() { git switch -qc "$1" main; }
    branch topic; put src/feature 1; save feature; put src/feature 2; save more
    branch clash; put notes clash; save clash
    branch skills; put .claude/skills/a/SKILL.md a; git rm -q .claude/commands/old.md; save skill
    branch servers; put .mcp.json '{"a": 1}'; put src/server 1; save server
    branch plain; git rm -qr .claude .mcp.json; put src/plain 1; save plain
    git switch -q main
    put .claude/settings.json '{"b": 1}'; put notes 2; put src/new 1; save second
    branch shared; put src/shared 1; save shared
    git switch -q main
    put .claude/commands/team.md team; put src/team 1; save team
    git push -qu origin main shared
    git reset -q --hard HEAD~
    git branch -qD shared
"""
_HOOK = "echo ran >> hook.log"
_PRE_COMMIT = f"""{{repos: [{{repo: local, hooks: [{{id: log, name: log, language: system,
    entry: sh -c "{_HOOK}", always_run: true, pass_filenames: false}}]}}]}}"""


class Scene(NamedTuple):
    first: str = ""  # adds to the first commit
    last: str = ""  # runs when the history is there
    opening: tuple[str, ...] = ()  # what every sequence starts with
    moves: tuple[str, ...] = ()  # beside the usual ones


def _managers(name, first, install):
    commit = "git commit --allow-empty -m hooked"
    return {
        f"{name}-fresh": Scene(first, "", (install, commit, "test -s hook.log")),
        f"{name}-installed": Scene(first, install, (commit, "test -s hook.log"), (install,)),
    }


SCENES = {
    "settings": Scene(),
    "topic": Scene(last="git switch -q topic"),
    "no-settings": Scene(last="git switch -q plain"),
    "submodule": Scene(
        first="git submodule -q add ../library lib",
        moves=(
            "git -C lib checkout HEAD~ | git commit -am bump",
            "git -C lib commit --allow-empty -m inner | git submodule update",
            "git submodule deinit -f lib | git submodule update --init",
            "git submodule sync | git submodule update --remote",
        ),
    ),
    "worktree": Scene(
        last="git worktree add -q trees/old -b old topic",
        moves=(
            "git -C trees/old commit --allow-empty -m {name} | git merge old",
            "git -C trees/old rebase main",
            "git worktree remove trees/old",
        ),
    ),
    "lfs": Scene(
        first="git lfs install; git lfs track '*.bin'; seq 20000 > big.bin",
        opening=("seq 30000 > big.bin", "git commit -am big", "git lfs fsck --pointers"),
        moves=("seq {number} > {name}.bin | git add -A | git commit -m {name}", "git lfs pull"),
    ),
    **_managers(
        "husky8",
        f"""put .husky/pre-commit '#!/bin/sh
. "$(dirname "$0")/_/husky.sh"
{_HOOK}'; chmod +x .husky/pre-commit""",
        f"node {MODULES}/husky8/lib/bin.js install",
    ),
    **_managers("husky9", f"put .husky/pre-commit '{_HOOK}'", f"node {MODULES}/husky/bin.js"),
    **_managers(
        "pre-commit",
        f"put .pre-commit-config.yaml '{_PRE_COMMIT}'",
        f"{TOOLS}/pre-commit/bin/pre-commit install",
    ),
    **_managers(
        "lefthook",
        f"put lefthook.yml 'prepare-commit-msg: {{commands: {{log: {{run: {_HOOK}}}}}}}'",
        f"{MODULES}/lefthook-linux-*/bin/lefthook install",
    ),
}


def stage(box, name):
    """Put a scene in place. Every play has the same paths, since git records some of them."""
    places, kept = (box.project, box.outside, box.home), box.base / "scenes" / name
    for place in filter(Path.exists, places):
        shutil.rmtree(place)
    if kept.exists():
        system.run("cp", "-a", *(kept / place.name for place in places), box.base)
    else:
        for place in places:
            box.mkdir(place)
        script = _HISTORY.replace("FIRST", SCENES[name].first) + SCENES[name].last
        ok(box.host("sh", "-ec", script, env=FIXED))
        system.run("cp", "-a", *places, box.mkdir(kept))
    ok(box.host("git", "status"))  # the copies have new inodes
