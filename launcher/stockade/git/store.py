"""A repository's objects and index, read by a git that never sees the repository's config."""

import os
from collections.abc import Iterable

from stockade import hashing
from stockade.fs.files import write_atomically
from stockade.git import repos
from stockade.git.command import Git
from stockade.git.repos import Repo
from stockade.state.folder import State
from stockade.typed import NamedTuple


class Commit(NamedTuple):
    """A commit, and the paths that it changes."""

    id: str
    subject: str
    paths: list[str]


def empty_repository(folder: str, object_format: str, ref_storage: str = "") -> None:
    for name in ("objects/pack", "refs"):
        os.makedirs(f"{folder}/{name}", 0o700, exist_ok=True)
    config = f"[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {object_format}\n"
    config += f"refstorage = {ref_storage}\n" if ref_storage else ""
    write_atomically(f"{folder}/config", config.encode())
    write_atomically(f"{folder}/HEAD", b"ref: refs/heads/none\n")


def lines(words: Iterable[str]) -> bytes:
    return "".join(f"{word}\n" for word in words).encode()


class Store:
    """Runs git on a repository's data, from an empty git directory that is made on first use."""

    def __init__(
        self,
        repo: Repo,
        git: Git,
        state: State,
        *,
        more_objects: str = "",
        index: str = "",
        shallow: str = "",
    ) -> None:
        self.repo = repo
        self.git = git
        self._state = state
        self.format = repos.object_format(repo)
        shadow = state.join("git", self.format)
        self._env = {
            "GIT_DIR": shadow,
            "GIT_OBJECT_DIRECTORY": f"{repo.common}/objects",
            "GIT_SHALLOW_FILE": shallow or f"{repo.common}/shallow",
            "GIT_INDEX_FILE": index or f"{repo.gitdir}/index",
            "GIT_WORK_TREE": repo.top if repo.top and os.path.isdir(repo.top) else shadow,
        }
        if more_objects:
            quoted = more_objects.replace("\\", "\\\\").replace('"', '\\"')
            self._env["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = f'"{quoted}"'

    def with_index(self, path: str) -> "Store":
        return Store(self.repo, self.git, self._state, index=path)

    def with_env(self, env: dict[str, str]) -> "Store":
        other = Store(self.repo, self.git, self._state)
        other._env = self._env | env
        return other

    def without_objects(self) -> "Store":
        empty = Store(self.repo, self.git, self._state)
        del empty._env["GIT_OBJECT_DIRECTORY"]
        return empty

    def run(
        self, *arguments: str, data: bytes = b"", seconds: float = 600, ok: tuple[int, ...] = (0,)
    ) -> bytes:
        if not os.path.exists(f"{self._env['GIT_DIR']}/HEAD"):
            empty_repository(self._env["GIT_DIR"], self.format)
        folder = self._env["GIT_WORK_TREE"]
        return self.git.run(
            *arguments, data=data, folder=folder, env=self._env, seconds=seconds, ok=ok
        )

    def object_id(self, kind: bytes, content: bytes) -> str:
        return hashing.digest(b"%s %d\0%s" % (kind, len(content), content), self.format).hex()

    def descends(self, commit: str | None, ancestor: str | None) -> bool:
        """None stands for an empty history."""
        if not commit or not ancestor:
            return not ancestor
        return not self.run("rev-list", "-1", ancestor, f"^{commit}", "--")

    def missing(self, names: Iterable[str]) -> set[str]:
        asked = lines(names)
        said = self.run("cat-file", "--batch-check", data=asked).decode() if asked else ""
        return {row.split()[0] for row in said.splitlines() if row.endswith(" missing")}

    def add_blobs(self, contents: Iterable[bytes]) -> None:
        stream = b"".join(b"blob\ndata %d\n%s\n" % (len(each), each) for each in contents)
        self.run("fast-import", "--quiet", data=stream)

    def blobs(self, names: Iterable[str]) -> dict[str, bytes]:
        asked, found, position = lines(set(names)), {}, 0
        output = self.run("cat-file", "--batch", data=asked) if asked else b""
        while (end := output.find(b"\n", position)) > 0:
            name, _, *size = output[position:end].split()
            position = end + 1
            if size:
                found[name.decode()] = output[position : position + int(size[0])]
                position += int(size[0]) + 1
        return found

    def commit(self, tree: str, parents: Iterable[str | None], message: str) -> str:
        options = (word for parent in parents if parent for word in ("-p", parent))
        return self.run("commit-tree", *options, tree, data=os.fsencode(message)).decode().strip()

    def commits(self, new: set[str], old: set[str]) -> list[Commit]:
        """What the new tips reach and the old ones do not, newest first."""
        if not new - old:
            return []
        wanted = lines([*(new - old), *(f"^{tip}" for tip in old)])
        # No path starts with a slash, so that marks a commit's heading.
        options = ("-z", "--name-only", "--no-renames", "-c", "--root", "--format=/%H %s")
        output = self.run("log", *options, "--ignore-missing", "--stdin", data=wanted, seconds=120)
        commits: list[Commit] = []
        for field in os.fsdecode(output).split("\0"):
            if field.startswith("/"):
                name, _, subject = field[1:].partition(" ")
                commits.append(Commit(name, subject, []))
            elif field and commits:
                commits[-1].paths.append(field.removeprefix("\n"))
        return commits
