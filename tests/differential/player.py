"""Runs shell commands in turn, and says what each did. It runs inside too, so it stands alone."""

import hashlib
import json
import os
import subprocess
import sys

DATE = "2020-02-02T02:02:02Z"
FIXED = {"GIT_AUTHOR_DATE": DATE, "GIT_COMMITTER_DATE": DATE, "GIT_EDITOR": "true"}
SINGLE_FILE = ".mcp.json"
_QUESTIONS = {
    "head": "git symbolic-ref -q HEAD; git rev-parse HEAD",
    "ref": "git for-each-ref",
    "stash": "git stash list --format=%H",
    "index": "git ls-files --stage",
    "config": "git config --local --list",
    "worktree": "git worktree list",
    "stopped": 'ls $(git rev-parse --git-dir) | grep -E "^rebase-|^(MERGE|CHERRY_PICK|REVERT)_H"',
}


def shell(command, folder="."):
    return subprocess.run(
        command,
        shell=True,
        cwd=folder,
        env=os.environ | FIXED,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )


def repository(folder):
    script = "\n".join(f"echo '#{name}'; {line}" for name, line in _QUESTIONS.items())
    facts = []
    for line in shell(script, folder).stdout.splitlines():
        if line.startswith("#"):
            name = line[1:]
        else:
            facts.append(f"{name} {folder}: {' '.join(line.split())}")
    return facts


def paths(top):
    for parent, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name != ".git"]
        yield from (os.path.join(parent, name) for name in names)


def files(top):
    """Git knows nothing of empty folders, so they do not count."""
    facts = []
    for path in paths(top):
        try:
            with open(path, "rb") as file:
                digest = hashlib.sha256(file.read()).hexdigest()[:12]
        except OSError as error:
            digest = error.strerror
        facts.append(f"file {path}: {digest}{' executable' * os.access(path, os.X_OK)}")
    return facts


def view():
    return sorted(repository(".") + files("."))


def whole():
    """Also the submodules, worktrees and remote, the index's flags, and the hooks."""
    facts = files(".") + repository("../outside/origin.git")
    tops = ["."] + [os.path.dirname(path) for path in paths(".") if path.endswith("/.git")]
    for top in tops:
        facts += repository(top)
        lines = shell("git ls-files -v; git status --porcelain", top).stdout.splitlines()
        facts += (f"status {top}: {line}" for line in lines)
    return sorted(facts + files(".git/hooks"))


def _single_files():
    found = {path: os.lstat(path) for path in paths(".") if path.endswith(f"/{SINGLE_FILE}")}
    return {path: (status.st_ino, status.st_ctime_ns) for path, status in found.items()}


def play(commands):
    before = view()
    for command in commands:
        singles = _single_files()
        done = shell(command)
        after = view()
        yield {
            "command": command,
            "status": done.returncode,
            "said": (done.stdout + done.stderr)[-1500:],
            "view": after,
            "changed": after != before,
            "replaced": bool(singles.items() - _single_files().items()),
        }
        before = after


if __name__ == "__main__":
    print(json.dumps(list(play(sys.argv[1:])) if sys.argv[1:] else whole()))
