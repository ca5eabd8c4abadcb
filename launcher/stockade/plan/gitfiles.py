"""The git settings that a sandbox sees: the user's identity, and no credentials."""

import os
import re
import stat
from collections.abc import Iterable, Iterator

from stockade.fs.files import read_regular
from stockade.fs.links import resolve
from stockade.git import command, repos
from stockade.plan.access import GRANTS
from stockade.plan.environment import GIT_CONFIG
from stockade.plan.model import Mount, Type
from stockade.plan.repos import SYSTEM_CONFIG, Repositories
from stockade.plan.rules import Resolver
from stockade.policy.model import Origin

_EXCLUDES = "/run/stockade/gitignore"
_CARRIED = r"^(user\.name|user\.email|init\.defaultbranch|core\.excludesfile)$"
# A repository's config is read-only inside, so git should not try to record upstreams there.
_SETTINGS = (
    ("branch.autosetupmerge", "false"),
    ("push.default", "current"),
    ("gc.worktreepruneexpire", "never"),
)
_MAX_BYTES = 4 * 1024 * 1024


class GitFiles:
    def __init__(self, resolver: Resolver, repositories: Repositories) -> None:
        self._places = resolver.places
        self._rules = resolver.rules
        self._untrusted = resolver.untrusted
        self._state = resolver.state
        self._denied = resolver.denied
        self._repositories = repositories
        self._git = repositories.git
        self._xdg = os.path.join(os.path.dirname(self._places.config), "git")
        self._global = repositories.global_configs
        self._warnings = resolver.warnings

    def scrubbed(self) -> Iterator[Mount]:
        """A copy without credentials for each visible config, or included file, that has any."""
        pending, seen = [SYSTEM_CONFIG, *self._global, *self._repositories.configs], set()
        while pending:
            named = pending.pop()
            path = os.path.realpath(named)
            if path in seen or not self._rules.verdict(path).access.visible:
                continue
            seen.add(path)
            clean, changed, _ = self._repositories.settings(path)
            for key, value in clean:
                if value and command.INCLUDE.fullmatch(key):
                    pending.append(os.path.join(os.path.dirname(named), os.path.expanduser(value)))
            if changed and not any(kind in self._rules.at.get(path, ()) for kind in GRANTS):
                origin = Origin("a git config, without its credentials")
                yield Mount(Type.FILE, path, origin, folder=False, content=command.render(clean))

    def own(self, hidden: Iterable[str]) -> list[Mount]:
        """The system-level config inside, which the private home and a repository can override."""
        settings = self._carried()
        ignored = b""
        source = resolve(
            os.path.expanduser(settings.pop("core.excludesfile", f"{self._xdg}/ignore"))
        )
        usable = not self._untrusted.planted(source) and not self._denied(source.path)
        if stat.S_ISREG(source.mode) and usable:
            try:
                ignored = read_regular(source.path, _MAX_BYTES) + b"\n"
            except PermissionError:
                self._warnings.append(f"{source.path} cannot be read, so git ignores less inside")
        # Without these lines `git add -A` would stage a mask, or stop at an unreadable one.
        for path in hidden:
            name = path.removeprefix(self._places.workspace)
            ignored += os.fsencode(re.sub(r"([\\*?\[ ])", r"\\\1", name).replace("\n", "?") + "\n")
        entries = [
            ("include.path", SYSTEM_CONFIG),
            ("core.excludesfile", _EXCLUDES),
            *_SETTINGS,
            *settings.items(),
        ]
        origin = Origin("git's settings inside")
        return [
            Mount(Type.FILE, GIT_CONFIG, origin, folder=False, content=command.render(entries)),
            Mount(Type.FILE, _EXCLUDES, origin, folder=False, content=ignored),
        ]

    def _carried(self) -> dict[str, str]:
        contents = b"".join(map(repos.contents, self._global))
        if not contents or not self._git.installed:
            return {}
        if b"include" in contents.lower():
            found = self._ask_global(self._places.workspace)  # may depend on the repository
        else:
            found = self._state.cached((self._global, contents), lambda: self._ask_global("/"))
        # A sandbox that could write the setting could have any file copied in as the ignore list.
        return {
            key: value
            for source, key, value in found
            if key != "core.excludesfile" or not self._untrusted.holds(os.path.realpath(source))
        }

    def _ask_global(self, folder: str) -> list[tuple[str, str, str]]:
        env = {"HOME": self._places.home, "XDG_CONFIG_HOME": os.path.dirname(self._xdg)}
        options = ("-z", "--show-scope", "--show-origin", "--get-regexp", _CARRIED)
        fields = os.fsdecode(self._git.run("config", *options, folder=folder, env=env, ok=(0, 1)))
        rows = zip(*[iter(fields.split("\0"))] * 3, strict=False)
        return [
            (source.removeprefix("file:"), *entry.partition("\n")[::2])
            for scope, source, entry in rows
            if scope == "global"
        ]
