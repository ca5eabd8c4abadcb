"""Asks git what differs, and the mounts what cannot be replaced."""

import codecs
import os
import subprocess
from functools import cached_property

_MAX_PATHS = 200


class Repository:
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
            return {unescaped(line.split(b" ")[4]) for line in file}

    def worth_a_look(self) -> list[str]:
        """So that git need not look at each file of a large tree."""
        below = [point for point in self._points if point.startswith(f"{self.top}/")]
        few = 0 < len(below) <= _MAX_PATHS
        return below if few else [self.top]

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
        kinds, paths = ["--diff-filter=a"] * (not deleting), paths or self.worth_a_look()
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


def unescaped(text: bytes) -> str:
    return os.fsdecode(codecs.escape_decode(text)[0])
