"""The files that an agent takes to a node: what it may see of the workspace, and its profiles."""

import io
import os
import stat
from collections.abc import Iterable, Iterator

from stockade.fs import tree
from stockade.fs.files import read_regular
from stockade.fs.paths import enclosing, lineage
from stockade.git import config, repos
from stockade.git.command import Git
from stockade.graph.cluster import archive
from stockade.plan.access import GRANTS
from stockade.plan.model import Plan, Type
from stockade.policy import document
from stockade.state.folder import digest
from stockade.state.stamps import stamp

_FOLDER = stat.S_IFDIR | 0o755


class Snapshot:
    """A hidden path travels as an empty one, so that git does not take it for deleted.

    `plans` are an agent's and its setup's, which hides all that the agent's does.
    """

    def __init__(self, plans: list[Plan], folders: list[str], profiles: Iterable[str]) -> None:
        self._found: dict[str, list[int]] = {}  # each with its stamp
        self._instead: dict[str, bytes] = {}
        self.hidden: set[str] = set()
        for plan in reversed(plans):  # the agent's has the last word
            self._plan = plan
            self._mounts = {mount.target: mount for mount in plan.mounts if not mount.buried}
            own = {*folders}
            if plan.policy.workspace.value != "none" and (repo := repos.at_top(plan.workspace)):
                own.add(repo.common)  # a worktree's is elsewhere, and granted only if it is its own
            for rule in plan.rules.of(*GRANTS):
                if enclosing(rule.path, own) and plan.rules.verdict(rule.path).access.visible:
                    self._walk(rule.path)
        for path in profiles:
            self._found[path] = [self._found.get(path, [stat.S_IFREG | 0o644])[0]]
            self._instead[path] = read_regular(path, document.MAX_BYTES)
        for path in (*folders, *map(os.path.dirname, list(self._found))):
            for above in lineage(path):
                if above in self._found:
                    break
                self._found[above] = [_FOLDER]
        self._found.pop("/", None)

    def _walk(self, top: str) -> None:
        pending = [(top, status)] if (status := tree.status(top)) else []
        while pending:
            path, status = pending.pop()
            folder, plain = stat.S_ISDIR(status.st_mode), stat.S_ISREG(status.st_mode)
            if not (folder or plain or stat.S_ISLNK(status.st_mode)):
                continue
            rules = self._plan.rules
            if path in rules.at and not rules.verdict(path).access.visible:
                if path not in self._found:
                    self.hidden.add(path)
                    self._found[path] = [_FOLDER if folder else stat.S_IFREG | 0o644]
                    self._instead |= {} if folder else {path: b""}
                continue
            if (folder or plain) and not os.access(path, os.R_OK | os.X_OK * folder):
                continue  # nor could the agent read it here
            self.hidden.discard(path)
            self._instead.pop(path, None)
            self._found[path] = stamp(status)
            if folder:
                pending += ((f"{path}/{name}", s) for name, s in tree.listing(path)[0].items())
            elif plain and (content := self._content(path)) is not None:
                self._instead[path] = content

    def _content(self, path: str) -> bytes | None:
        """What stands in for a file's own."""
        if (mount := self._mounts.get(path)) and mount.type is Type.FILE:
            return mount.content or b""
        if mount and mount.type is Type.REDIRECT and mount.content is not None:
            entries = config.parse(Git(self._plan.untrusted.program), repos.contents(path))
            return config.render(config.without_credentials(entries))
        # A node has the same tree under another folder, so git's pointers must be relative.
        folder, name = os.path.split(path)
        if name == ".git" or (name == "gitdir" and repos.is_gitdir(folder)):
            prefix = "gitdir: " * (name == ".git")
            if target := repos.pointer(path, prefix):
                return os.fsencode(f"{prefix}{os.path.relpath(os.path.realpath(target), folder)}\n")
        return None

    def _in_order(self) -> Iterator[tuple[str, list[int]]]:
        return iter(sorted(self._found.items()))

    @property
    def key(self) -> str:
        """The same for as long as the files are."""
        return digest(ascii((list(self._in_order()), sorted(self._instead.items()))))

    def packed(self) -> bytes:
        writer = archive.Writer(file := io.BytesIO(), "what would travel to the node")
        with tree.batch():
            for path, (mode, *_) in self._in_order():
                if path in self._instead:
                    writer.data(path, self._instead[path], mode)
                else:
                    writer.copy(path, path, mode)
        writer.close()
        return file.getvalue()


def author(plan: Plan) -> list[config.Entry]:
    """Whose commits they would be here. A conditional include may depend on the folder."""
    if not (git := Git(plan.untrusted.program)).installed or plan.policy.workspace.value == "none":
        return []
    chosen = ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")
    env = {"HOME": plan.home} | {name: os.environ[name] for name in chosen if name in os.environ}
    query = ("-z", "--get-regexp", r"^user\.(name|email)$")
    rows = os.fsdecode(git.run("config", *query, folder=plan.workspace, env=env, ok=(0, 1)))
    return [(row.partition("\n")[0], row.partition("\n")[2]) for row in rows.split("\0")[:-1]]
