"""Ends a git inside before it starts on work that a mount would stop half-way.

Git takes a file that it cannot remove for an accident, and finds out only when it has changed
others. So while it waits for its config, other gits are asked what it would write.

A fork of the sandbox's init runs this, so it imports nothing of Stockade's. It guards nothing.
The waiting git may be in an agent's own, tighter sandbox. So its program, variables and options are
never passed on, and only what the agent's own `git status` would run in that repository can run.
"""

import codecs
import os
import re
import signal
import stat
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

_NAMED = 5  # files in one message
_REF_OPTIONS = "-m -F -s -X --message --file --strategy --strategy-option --cleanup --into-name"
_SHAPING = ("-p", "--directory", "--include", "--exclude")
_PATHSPECS = [f"GIT_{kind}_PATHSPECS" for kind in ("LITERAL", "GLOB", "NOGLOB", "ICASE")]
_WITH_VALUE = {
    "git": "-C -c --git-dir --work-tree --namespace --config-env --attr-source",
    "checkout": "-b -B --orphan --conflict --pathspec-from-file",
    "switch": "-c -C --create --force-create --orphan --conflict",
    "restore": "-s --source --conflict --pathspec-from-file",
    "merge": _REF_OPTIONS,
    "cherry-pick": f"{_REF_OPTIONS} --mainline",
    "revert": f"{_REF_OPTIONS} --mainline",
    "rebase": "-s -X -x -C --strategy --strategy-option --exec --onto --empty --whitespace",
    "stash": "-m --message --pathspec-from-file",
    "rm": "--pathspec-from-file",
    "apply": f"-C --whitespace --build-fake-ancestor {' '.join(_SHAPING)}",
    "am": f"-C --whitespace --patch-format {' '.join(_SHAPING)}",
}
_REPLAYING = "-f --force-rebase --no-ff -i --interactive -x --exec --signoff --ignore-date"
_RESUMING = "--abort --continue --skip --quit --edit-todo --show-current-patch"


class _Line:
    """A command's arguments, as git's own parser takes them."""

    def __init__(self, command: str, arguments: list[str]) -> None:
        self.given: list[tuple[str, str]] = []  # each option, with its value
        self.words: list[str] = []
        self.paths: list[str] | None = None  # what follows `--`
        self.chosen: list[str] | None = None  # the paths, once it is known to work on paths
        with_value, rest = _WITH_VALUE.get(command, "").split(), iter(arguments)
        for word in rest:
            if word == "--":
                self.paths = list(rest)
            elif word.startswith("--"):
                name, given, value = word.partition("=")
                value = next(rest, "") if name in with_value and not given else value
                self.given.append((name, value))
            elif word.startswith("-") and word != "-":
                for end, letter in enumerate(word[1:], 2):
                    takes = f"-{letter}" in with_value
                    self.given.append((f"-{letter}", word[end:] or next(rest, "") if takes else ""))
                    if takes:
                        break
            else:
                self.words.append(word)
        if self.has("--pathspec-from-file"):  # it may be git's input, which only git may read
            self.paths = [":/"]

    def has(self, names: str) -> bool:
        return any(name in names.split() for name, _ in self.given)

    def value(self, names: str) -> str:
        return next((value for name, value in self.given[::-1] if name in names.split()), "")

    @property
    def all_paths(self) -> list[str]:
        return [*self.words, *(self.paths or ())]


class _Repository:
    """As the waiting git will see it. Names are from the top of its working tree."""

    def __init__(self, top: str, here: str, environment: dict[str, str]) -> None:
        self.top, self.here, self._environment = top, here, environment

    def ask(self, *arguments: str) -> str:
        """Nothing if git fails, as the waiting one then will, with words of its own."""
        argv = ["git", "-C", self.here, *arguments]
        done = subprocess.run(argv, env=self._environment, capture_output=True)
        return "" if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")

    def names(self, command: str, *arguments: str) -> set[str]:
        return set(self.ask(command, "-z", *arguments).split("\0")) - {""}

    def revision(self, word: str) -> str:
        word = "@{-1}" if word == "-" else word
        if "..." in word:
            return self.ask("merge-base", *(side or "HEAD" for side in word.split("...", 1)))
        found = self.ask("rev-parse", "-q", "--verify", "--end-of-options", word)
        return found if found.isalnum() else ""

    def branch(self, word: str) -> str:
        """A switch also takes the name of a branch that one remote has."""
        guess = ("for-each-ref", "--format=%(objectname)", f"refs/remotes/*/{word}")
        return self.revision(word) or self.ask(*guess).partition("\n")[0]

    def changed(self, *arguments: str) -> set[str]:
        plain = ("--no-renames", "--no-relative", "--ignore-submodules=all")
        return self.names("diff", "--name-only", *plain, *arguments) if all(arguments) else set()

    def touched(self, *commits: str) -> set[str]:
        plain = ("--no-renames", "--no-relative", "--no-show-signature", "--format=")
        return self.names("log", "--name-only", *plain, *commits, "--")

    @cached_property
    def _points(self) -> set[str]:
        with open("/proc/self/mountinfo", "rb") as file:
            return {_unescaped(line.split(b" ")[4]) for line in file}

    def fixed(self, names: set[str]) -> set[str]:
        """The files that are mount points, or lie in a read-only folder."""
        found = set()
        for name in names:
            path = os.path.join(self.top, name)
            folder = os.path.dirname(path)
            while not os.path.isdir(folder):
                folder = os.path.dirname(folder)
            mounted = path in self._points and not os.path.isdir(path)
            if mounted or os.statvfs(folder).f_flag & os.ST_RDONLY:
                found.add(name)
        return found

    def mounted_in(self, *paths: str) -> set[str]:
        """What keeps these from being removed."""
        ends = tuple(f"{os.path.normpath(os.path.join(self.top, path))}/" for path in paths)
        points = {point for point in self._points if f"{point}/".startswith(ends)}
        return {os.path.relpath(p, self.top) for p in points - {*map(os.path.dirname, points)}}

    def unguarded(self, names: set[str], *, forced: bool = False) -> set[str]:
        """Of the fixed ones, those that git does not check for itself before a merge or switch."""
        if not (names := self.fixed(names)):
            return names
        listed = ("-t", "--full-name", "-com", "--exclude-standard", "--", self.top)
        guarded = "S" if forced else "SC?"  # passed over, changed, untracked
        return names - {row[2:] for row in self.names("ls-files", *listed) if row[0] in guarded}

    def restored(self, source: str, paths: list[str], *, deleting: bool = True) -> set[str]:
        """The fixed files that git would write from the source or, with none, from the index."""
        kinds = ["--diff-filter=a"] * (not deleting)
        # This diff also refreshes the index, or git would rewrite a file that was only touched.
        names = self.changed("--", *paths)
        if source:
            kept = self.changed("--cached", "--diff-filter=A", source, "--") if kinds else set()
            names = names - kept | self.changed("--cached", *kinds, source, "--", *paths)
        return self.fixed(names)

    def moving_to(self, target: str, *, forced: bool = False) -> set[str]:
        if forced and target:
            return self.unguarded(self.restored(target, []), forced=True)
        return self.merging("HEAD", target)

    def merging(self, base: str, theirs: str) -> set[str]:
        names = self.fixed(self.changed(base, theirs, "--"))
        return names and self.unguarded(names & self.changed("--cached", theirs, "--"))


def _unescaped(text: bytes) -> str:
    return os.fsdecode(codecs.escape_decode(text)[0])


def _checkout(repo: _Repository, line: _Line) -> set[str]:
    if line.has("-p --patch"):  # it applies a patch; see read_only.py
        return set()
    source, paths = "", line.all_paths
    if line.words:
        find = repo.branch if len(paths) == 1 else repo.revision
        source = find(line.words[0])
        paths = paths[bool(source) :]
    if not paths:
        return repo.moving_to(source or "HEAD", forced=line.has("-f --force"))
    line.chosen = paths
    return repo.restored(source, paths, deleting=line.has("--no-overlay"))


def _switch(repo: _Repository, line: _Line) -> set[str]:
    if line.has("--orphan"):
        target = repo.ask("hash-object", "-t", "tree", os.devnull)
    else:
        target = repo.branch(line.words[0]) if line.words else "HEAD"
    return repo.moving_to(target, forced=line.has("-f --force --discard-changes"))


def _restore(repo: _Repository, line: _Line) -> set[str]:
    staged = line.has("-S --staged")
    if line.has("-p --patch") or not line.all_paths or (staged and not line.has("-W --worktree")):
        return set()
    source, line.chosen = line.value("-s --source") or "HEAD" * staged, line.all_paths
    if source and not (source := repo.revision(source)):
        return set()
    return repo.restored(source, line.all_paths, deleting=not line.has("--overlay"))


def _reset(repo: _Repository, line: _Line) -> set[str]:
    if not line.has("--hard --merge --keep"):
        return set()
    return repo.moving_to(repo.revision([*line.words, "HEAD"][0]), forced=line.has("--hard"))


def _keeps_ours(line: _Line) -> bool:
    return "ours" in (line.value("-s --strategy"), line.value("-X --strategy-option"))


def _merge(repo: _Repository, line: _Line) -> set[str]:
    found: set[str] = set()
    if not (line.has(_RESUMING) or _keeps_ours(line)):
        for theirs in filter(None, map(repo.revision, line.words or ["@{upstream}"])):
            found |= repo.merging(repo.ask("merge-base", "HEAD", theirs), theirs)
    return found


def _pick(repo: _Repository, line: _Line) -> set[str]:
    if line.has(_RESUMING) or _keeps_ours(line) or not line.words:
        return set()
    return repo.unguarded(repo.touched("--no-walk", *line.words))


def _rebase(repo: _Repository, line: _Line) -> set[str]:
    if line.has(_RESUMING):
        return set()
    if line.has("--root"):
        return repo.unguarded(repo.touched([*line.words, "HEAD"][0]))
    upstream, branch = map(repo.revision, [*(line.words or ["@{upstream}"]), "HEAD"][:2])
    base = repo.ask("merge-base", upstream, branch)
    onto = base if line.has("--keep-base") else repo.revision(line.value("--onto") or upstream)
    merges = repo.ask("rev-list", "-1", "--merges", f"{base}..{branch}")
    if onto == base and not (merges or line.has(_REPLAYING)):
        return repo.moving_to(branch)  # it is up to date
    picked = repo.touched("--cherry-pick", "--right-only", f"{upstream}...{branch}")
    return repo.moving_to(onto) | repo.unguarded(picked)


def _stash(repo: _Repository, line: _Line) -> set[str]:
    action, *rest = line.words or ["push"]
    if action in ("apply", "pop"):
        entry = [*rest, "0"][0]
        entry = f"stash@{{{entry}}}" if entry.isdigit() else entry
        return repo.merging(f"{entry}^", entry)
    if action not in ("push", "save") or line.has("-p --patch -S --staged"):
        return set()
    paths = [*rest, *(line.paths or ())] if action == "push" else []
    line.chosen = paths if action == "push" else None
    found = repo.restored("HEAD", paths)
    if not ((everything := line.has("-a --all")) or line.has("-u --include-untracked")):
        return found
    if paths:  # then no folder is removed
        kinds = ["--exclude-standard"] * (not everything)
        return found | repo.fixed(repo.names("ls-files", "--full-name", "-o", *kinds, "--", *paths))
    rows = repo.ask("-C", repo.top, "clean", "-ndx" if everything else "-nd")
    gone = {_unescaped(os.fsencode(n)) for n in re.findall(r'(?m)^Would remove "?(.*?)"?$', rows)}
    return found | repo.fixed(gone) | repo.mounted_in(*gone)


def _patch(repo: _Repository, line: _Line) -> set[str]:
    """A patch in a pipe can be read only once. For that, see read_only.py."""
    files = [os.path.join(repo.here, path) for path in line.all_paths]
    looks = line.has("--cached --check --stat --numstat --summary") and not line.has("--apply")
    if looks or not files or not all(map(os.path.isfile, files)):
        return set()
    shaping = [word for name, value in line.given if name in _SHAPING for word in (name, value)]
    rows = repo.names("apply", "--numstat", *shaping, "--", *files)
    return repo.fixed({row.split("\t", 2)[-1] for row in rows})


def _tracked(repo: _Repository, paths: list[str]) -> Iterator[tuple[bool, str]]:
    """Whether each is a submodule, and its name. Git refuses for itself what it passes over."""
    for row in repo.names("ls-files", "--full-name", "-ts", "--", *paths):
        if not row.startswith("S"):
            yield row.startswith("160000", 2), row.partition("\t")[2]


def _remove(repo: _Repository, line: _Line) -> set[str]:
    if line.has("--cached -n --dry-run") or not line.all_paths:
        return set()
    rows, line.chosen = list(_tracked(repo, line.all_paths)), line.all_paths
    submodules = (name for linked, name in rows if linked)
    return repo.fixed({name for _, name in rows}) | repo.mounted_in(*submodules)


def _move(repo: _Repository, line: _Line) -> set[str]:
    if line.has("-n --dry-run"):
        return set()
    sources = [os.path.join(repo.here, path) for path in line.all_paths[:-1]]
    names = {os.path.relpath(path, repo.top) for path in sources}
    return repo.fixed(names) | repo.mounted_in(*sources)


def _submodule(repo: _Repository, line: _Line) -> set[str]:
    action, *paths = line.all_paths or [""]
    if action != "deinit" or not (paths or line.has("--all")):
        return set()
    return repo.mounted_in(*(name for linked, name in _tracked(repo, paths) if linked))


def _worktree(repo: _Repository, line: _Line) -> set[str]:
    if len(line.all_paths) != 2 or line.all_paths[0] != "remove":
        return set()
    word, common = line.all_paths[1], repo.ask("rev-parse", "--git-common-dir")
    records, trees = os.path.join(repo.here, common, "worktrees"), {}
    for name in os.listdir(records):
        with suppress(OSError), open(f"{records}/{name}/gitdir", "rb") as file:
            pointer = os.path.join(records, name, os.fsdecode(file.read()).removesuffix("\n"))
            trees[os.path.dirname(os.path.normpath(pointer))] = f"{records}/{name}"
    # Git takes the last parts of a path, if they are those of one worktree alone.
    alike = [tree for tree in trees if tree.endswith(f"/{word}")]
    tree = alike[0] if len(alike) == 1 else os.path.realpath(os.path.join(repo.here, word))
    return (repo.mounted_in(tree) or repo.mounted_in(trees[tree])) if tree in trees else set()


CHECKS = {
    "checkout": _checkout,
    "switch": _switch,
    "restore": _restore,
    "reset": _reset,
    "merge": _merge,
    "cherry-pick": _pick,
    "revert": _pick,
    "rebase": _rebase,
    "stash": _stash,
    "apply": _patch,
    "am": _patch,
    "rm": _remove,
    "mv": _move,
    "submodule--helper": _submodule,
    "worktree": _worktree,
}


def _refusal(repo: _Repository, command: str, line: _Line) -> str:
    if line.has("-h --help") or not (names := sorted(CHECKS[command](repo, line))):
        return ""
    more = f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)
    what = f"{', '.join(names[:_NAMED])}{more} {'are' if names[1:] else 'is'}"
    advice = "run it outside the sandbox"
    if line.chosen is not None:
        quoted = (name.replace("'", r"'\''") for name in names[:_NAMED])
        more_paths = ["-- :/"] * (not line.chosen) + [f"':(top,exclude){n}'" for n in quoted]
        advice = f"to do the rest, add {' '.join(more_paths)}"
    return f"stockade: {what} protected, so git changed nothing; {advice}\n"


def _words(path: str) -> list[str]:
    with open(path, "rb") as file:
        return os.fsdecode(file.read()).split("\0")[:-1]


def _own_options(words: list[str], variables: dict[str, str], here: str) -> str:
    """Moves those before the command to the variables that mean the same. Returns the folder."""
    while words[0].startswith("-"):
        name, given, value = words.pop(0).partition("=")
        value = words.pop(0) if name in _WITH_VALUE["git"].split() and not given else value
        here = os.path.realpath(os.path.join(here, value)) if name == "-C" else here
        variable = name.removeprefix("--git").strip("-").replace("-", "_").upper()
        variables[f"GIT_{variable}"] = value or "1"
    return here


def _top(here: str, variables: dict[str, str], gitdirs: dict[str, str]) -> str:
    """Nothing unless git works on a repository from the run's start, as that is laid out."""
    top = here
    while top != "/" and not os.path.lexists(f"{top}/.git"):
        top = os.path.dirname(top)
    if top not in gitdirs or os.statvfs(top).f_flag & os.ST_RDONLY:
        return ""
    for name, usual in (
        ("GIT_DIR", (gitdirs[top], f"{top}/.git")),
        ("GIT_WORK_TREE", (top,)),
        ("GIT_INDEX_FILE", (f"{gitdirs[top]}/index",)),
    ):
        if name in variables and os.path.realpath(os.path.join(here, variables[name])) not in usual:
            return ""
    return top


def serve(
    done: int,
    errors: int,
    lent: bool,
    pid: int,
    seconds: int,
    waiting: str,
    environment: dict[str, str],
    gitdirs: dict[str, str],
) -> None:
    """`done` is closed at the end. `errors` is git's own standard error, if it could be `lent`.

    `waiting` is the config at which git waits, for a little longer than those seconds.
    """
    signal.alarm(seconds)
    process = f"/proc/{pid}"
    variables = dict(pair.partition("=")[::2] for pair in _words(f"{process}/environ"))
    if variables.get("GIT_CONFIG_SYSTEM") != waiting or "GIT_CONFIG_NOSYSTEM" in variables:
        return  # it has not waited, and so may have begun
    words = _words(f"{process}/cmdline")[1:]
    here = _own_options(words, variables, os.readlink(f"{process}/cwd"))
    if not (top := _top(here, variables, gitdirs)):
        return
    environment |= {name: variables[name] for name in _PATHSPECS if name in variables}
    repo = _Repository(top, here, environment | {"GIT_DIR": gitdirs[top], "GIT_WORK_TREE": top})
    if refusal := _refusal(repo, words[0], _Line(words[0], words[1:])):
        with suppress(OSError):
            if lent:
                os.write(errors, os.fsencode(refusal))
            elif os.lstat(stream := f"{process}/fd/2").st_mode & stat.S_IWUSR:
                os.write(os.open(stream, os.O_WRONLY | os.O_APPEND), os.fsencode(refusal))
        for number in (signal.SIGTERM, signal.SIGKILL):  # the first may be ignored
            os.kill(pid, number)
