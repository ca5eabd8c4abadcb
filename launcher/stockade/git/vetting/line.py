"""Reads the arguments of a git command."""

import os

_REF_OPTIONS = "-m -F -s -X --message --file --strategy --strategy-option --cleanup --into-name"
SHAPING = ("-p", "--directory", "--include", "--exclude")  # choose a patch's files
WITH_VALUE = {
    "git": "-C -c --git-dir --work-tree --namespace --config-env --attr-source --shallow-file",
    "checkout": "-b -B --orphan --conflict --pathspec-from-file",
    "switch": "-c -C --create --force-create --orphan --conflict",
    "restore": "-s --source --conflict --pathspec-from-file",
    "merge": _REF_OPTIONS,
    "cherry-pick": f"{_REF_OPTIONS} --mainline",
    "revert": f"{_REF_OPTIONS} --mainline",
    "rebase": "-s -X -x -C --strategy --strategy-option --exec --onto --empty --whitespace",
    "stash": "-m --message --pathspec-from-file",
    "rm": "--pathspec-from-file",
    "apply": f"-C --whitespace --build-fake-ancestor {' '.join(SHAPING)}",
    "am": f"-C --whitespace --patch-format {' '.join(SHAPING)}",
}


class Line:
    """A command's arguments, as git's own parser takes them."""

    def __init__(self, command: str, arguments: list[str], here: str) -> None:
        self.given: list[tuple[str, str]] = []  # each option, with its value
        self.words: list[str] = []
        self.paths: list[str] | None = None  # what follows `--`
        self.chosen: list[str] | None = None  # the paths, once it is known to work on paths
        with_value, rest = WITH_VALUE.get(command, "").split(), iter(arguments)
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
        if listed := self.value("--pathspec-from-file"):
            self.paths = self._paths_in(os.path.join(here, listed), command)

    def _paths_in(self, listed: str, command: str) -> list[str]:
        if not os.path.isfile(listed):  # git's input, which only git may read
            return [":/"] * (command != "rm")  # which would find a protected file every time
        with open(listed, "rb") as file:
            text = os.fsdecode(file.read())
        names = text.split("\0") if self.has("--pathspec-file-nul") else text.splitlines()
        return [name for name in names if name]

    def has(self, names: str) -> bool:
        return any(name in names.split() for name, _ in self.given)

    def value(self, names: str) -> str:
        return next((value for name, value in self.given[::-1] if name in names.split()), "")

    @property
    def all_paths(self) -> list[str]:
        return [*self.words, *(self.paths or ())]
