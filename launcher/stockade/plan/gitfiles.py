"""The git settings that a sandbox sees: the user's identity, and no credentials."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress

from stockade.files import read_regular
from stockade.plan.access import GRANTS, Rules
from stockade.plan.environment import GIT_CONFIG
from stockade.plan.hostile import Hostile
from stockade.plan.links import resolve
from stockade.plan.model import Mount, Type
from stockade.policy.model import Origin, Places
from stockade.state import State
from stockade.workspace import git

_EXCLUDES = "/run/stockade/gitignore"
_SYSTEM_CONFIG = "/etc/gitconfig"
_CARRIED = r"^(user\.name|user\.email|init\.defaultbranch|core\.excludesfile)$"
# A repository's config is read-only inside, so git should not try to record upstreams there.
_SETTINGS = (("branch.autosetupmerge", "false"), ("push.default", "current"))
_MAX_BYTES = 4 * 1024 * 1024


class GitFiles:
    def __init__(self, places: Places, rules: Rules, hostile: Hostile, state: State) -> None:
        self._places = places
        self._rules = rules
        self._hostile = hostile
        self._state = state
        self._git = git.Git(lambda: hostile.program("git"))
        self._xdg = os.path.join(os.path.dirname(places.config), "git")
        self._global = [os.path.join(self._xdg, "config"), os.path.join(places.home, ".gitconfig")]

    def scrubbed(self, configs: Iterable[str]) -> Iterator[Mount]:
        """A copy without credentials for each visible config, or included file, that has any."""
        pending, seen = [_SYSTEM_CONFIG, *self._global, *configs], set()
        while pending:
            named = pending.pop()
            found = resolve(named)
            verdict = self._rules.verdict(found.path)
            if found.path in seen or not stat.S_ISREG(found.mode) or not verdict.access.visible:
                continue
            seen.add(found.path)
            by_name = any(kind in self._rules.at.get(found.path, ()) for kind in GRANTS)
            if not os.access(found.path, os.R_OK) and os.stat(found.path).st_uid != os.getuid():
                continue
            content = read_regular(found.path, _MAX_BYTES)
            if not git.worth_reading(content):
                continue
            clean, changed = self._scrub(content)
            pending += self._included(named, clean)
            if changed and not by_name:
                origin = Origin("a git config, without its credentials")
                yield Mount(Type.FILE, found.path, origin, folder=False, content=git.render(clean))

    def _scrub(self, content: bytes) -> tuple[list[git.Entry], bool]:
        """A config that git cannot read for us is shown empty."""

        def scrub() -> tuple[list[git.Entry], bool]:
            entries = self._git.entries(content)
            clean = git.without_credentials(entries or ())
            return clean, clean != entries

        return self._state.cached((content, self._git.installed), scrub)

    def _included(self, config: str, entries: Iterable[git.Entry]) -> Iterator[str]:
        for key, value in entries:
            if value and re.fullmatch(r"include\.path|includeif\..*\.path", key):
                yield os.path.join(os.path.dirname(config), os.path.expanduser(value))

    def own(self, hidden: Iterable[str]) -> list[Mount]:
        """The system-level config inside, which the private home and a repository can override."""
        settings = self._carried()
        ignored = b""
        source = resolve(
            os.path.expanduser(settings.pop("core.excludesfile", f"{self._xdg}/ignore"))
        )
        if stat.S_ISREG(source.mode) and not self._hostile.planted(source):
            with suppress(PermissionError):
                ignored = read_regular(source.path, _MAX_BYTES) + b"\n"
        # Without these lines `git add -A` would stage a mask, or stop at an unreadable one.
        for path in hidden:
            name = path.removeprefix(self._places.workspace)
            ignored += os.fsencode(re.sub(r"([\\*?\[ ])", r"\\\1", name).replace("\n", "?") + "\n")
        entries = [
            ("include.path", _SYSTEM_CONFIG),
            ("core.excludesfile", _EXCLUDES),
            *_SETTINGS,
            *settings.items(),
        ]
        origin = Origin("git's settings inside")
        return [
            Mount(Type.FILE, GIT_CONFIG, origin, folder=False, content=git.render(entries)),
            Mount(Type.FILE, _EXCLUDES, origin, folder=False, content=ignored),
        ]

    def _carried(self) -> dict[str, str]:
        contents = b""
        for path in self._global:
            with suppress(OSError):
                contents += read_regular(path, _MAX_BYTES)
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
            if key != "core.excludesfile" or not self._hostile.holds(os.path.realpath(source))
        }

    def _ask_global(self, folder: str) -> list[tuple[str, str, str]]:
        env = {"HOME": self._places.home, "XDG_CONFIG_HOME": os.path.dirname(self._xdg)}
        options = ("-z", "--show-scope", "--show-origin", "--get-regexp", _CARRIED)
        fields = os.fsdecode(self._git.ask("config", *options, folder=folder, env=env) or b"")
        rows = zip(*[iter(fields.split("\0"))] * 3, strict=False)
        return [
            (source.removeprefix("file:"), *entry.partition("\n")[::2])
            for scope, source, entry in rows
            if scope == "global"
        ]
