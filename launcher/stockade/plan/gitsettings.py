"""The user's system and global git settings, as they apply inside."""

import os
import re
import stat
from collections.abc import Iterator
from functools import cached_property

from stockade import lazy
from stockade.fs.files import read_in_place
from stockade.fs.links import resolve
from stockade.git import config, read_only, repos
from stockade.git.config import INCLUDE, Entry
from stockade.git.settings import HostGit
from stockade.plan.environment import GIT_CONFIG, Environment
from stockade.plan.model import GIT_UNHINDERED, GIT_WAITS
from stockade.plan.rules import Resolver
from stockade.plan.tools import Tools
from stockade.policy.model import Kind, Origin

_MAX_IGNORE = 4 * 1024 * 1024
_MAX_DEPTH = 10  # git's own limit on includes
_IGNORE, _ATTRIBUTES, _HOOKS = "core.excludesfile", "core.attributesfile", "core.hookspath"
_FOLDERS = (_HOOKS, "init.templatedir")
_FILES = (_ATTRIBUTES, "commit.template", "mailmap.file", "blame.ignorerevsfile", "diff.orderfile")
_IDENTITY = ("user.name", "user.email", "init.defaultbranch")
_PROXY = lazy.expression(r"(http(\..*)?|remote\..*)\.proxy|core\.gitproxy")
_AUTHORITIES = lazy.expression(r"http(\..*)?\.ssl(cainfo|capath|cert|key)")
_SHAPES_COMMITS = lazy.expression(
    rf"filter\..*|merge\..*\.driver|include.*|{_ATTRIBUTES}|{_HOOKS}|{_IGNORE}|commit\.template"
)
_SIGNING = ("commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated", "push.gpgsign")
_OFF = ("false", "no", "off", "0", "")
_GIT_PROGRAMS = ("/usr/lib/git-core", "/usr/libexec/git-core")


class GitSettings:
    """Copies the user's configs, each include as a file of its own, so that git still chooses."""

    def __init__(self, resolver: Resolver, host: HostGit) -> None:
        self._resolver, self._host = resolver, host
        self._untrusted = resolver.untrusted
        self._files: dict[str, bytes] = {}
        self._hidden = self._attributes = b""
        self._names: dict[str, str] = {}
        self.left_out: dict[str, tuple[str, str]] = {}  # by key: why, and the file that sets it
        self.defaults: list[Entry] = []  # weaker than all of the user's
        self.finals: list[Entry] = []  # stronger than the user's, and weaker than a repository's
        self.overrides: list[Entry] = []  # stronger even than a repository's

    def _entries(self, path: str) -> list[Entry]:
        found = resolve(path)
        if not found.exists or not self._host.git.installed:
            return []
        if link := self._untrusted.planted(found):
            self._leave_out("include.path", f"a sandbox could have made the link {link.path}", path)
            return []
        settings = self._host.settings(path, whole=True)
        for key in settings.secret_keys:
            self._leave_out(key, "it holds a credential", path)
        denied, kept = self._resolver.denied(found.path), []
        for key, value in settings.entries:
            if denied and key not in _IDENTITY and not INCLUDE.fullmatch(key):
                self.left_out[key] = "its file is denied", path
            elif config.spells_a_credential(value or ""):
                self._leave_out(key, "it holds a credential", path)
            else:
                kept.append((key, value))
        return kept

    @cached_property
    def _configs(self) -> dict[str, list[Entry]]:
        """All that apply under some condition, by the names that git would use."""
        found: dict[str, list[Entry]] = {}
        pending = [(path, 0) for path in self._host.outer]
        for path, depth in pending:
            if path not in found and depth <= _MAX_DEPTH:
                found[path] = entries = self._entries(path)
                named = (value for key, value in entries if value and INCLUDE.fullmatch(key))
                if self._trusted(path):
                    pending += ((_beside(path, value), depth + 1) for value in named)
        return found

    def _trusted(self, path: str) -> bool:
        """A sandbox that could write a config could have it name any file of the user's."""
        return not self._untrusted.holds(os.path.realpath(path))

    def _defaults(self) -> list[Entry]:
        """They depend on XDG_CONFIG_HOME, which is not passed."""
        attributes = f"{self._host.xdg}/attributes"
        found = [(_ATTRIBUTES, attributes)] if repos.exists(attributes) else []
        return [(_IGNORE, f"{self._host.xdg}/ignore"), *found]

    def show_named_paths(self) -> None:
        """Make the hooks, templates and attributes that the user's own settings name readable."""
        resolver = self._resolver
        tools = Tools(resolver.policy.conventions, resolver.places, resolver.rules, self._untrusted)
        own = (e for path, entries in self._configs.items() if self._trusted(path) for e in entries)
        named = [(k, os.path.expanduser(v)) for k, v in (*self._defaults(), *own) if v]
        for key, path in named:  # grows by the hooks that are links
            if key not in (*_FILES, *_FOLDERS, "hook") or not os.path.isabs(path):
                continue
            found = resolve(path)
            rule = resolver.rules.verdict(found.path).rule
            hidden = rule and rule.kind in (Kind.DENY, Kind.SECRET)
            fits = found.folder if key in _FOLDERS else stat.S_ISREG(found.mode)
            if fits and not hidden and not resolver.denied(found.path):
                if tools.show(path, origin := Origin(f"git's {key}")):
                    resolver.add(Kind.TOOL, found, origin)
                hooks = (f"{path}/{name}" for name in repos.names_in(path) if key == _HOOKS)
                named += (("hook", hook) for hook in hooks if os.path.islink(hook))
        resolver.links += tools.links

    def files(self, hidden: bytes, attributes: bytes, waits: bool) -> dict[str, bytes]:
        """By their paths inside. Every ignore list gets `hidden`, and so for `attributes`."""
        self._hidden, self._attributes = hidden, attributes
        entries = list(self.defaults)
        if self._attributes:
            entries += (*read_only.SETTINGS, (_ATTRIBUTES, self._attribute_list("")))
        entries += (each for entry in self._defaults() for each in self._inside(*entry, ""))
        for path in self._host.outer:
            entries += self._carried(path)
        entries += (*self.finals, *self.overrides)  # a program may drop git's variables
        # A worktree that is not visible inside looks abandoned.
        entries.append(("gc.worktreepruneexpire", "never"))
        if waits:
            self._files[GIT_UNHINDERED] = config.render(entries)
            # Git first reads these as it starts, while it is still in the caller's folder.
            entries += (("include.path", path) for path in GIT_WAITS)
        return self._files | {GIT_CONFIG: config.render(entries)}

    def _carried(self, path: str) -> list[Entry]:
        return [each for entry in self._configs[path] for each in self._inside(*entry, path)]

    def _inside(self, key: str, value: str | None, source: str) -> Iterator[Entry]:
        path, why = os.path.expanduser(value or ""), ""
        if value and INCLUDE.fullmatch(key):
            folder = os.path.dirname(os.path.realpath(source))
            key = re.sub(r"^(includeif\.gitdir(/i)?:)\./", lambda m: f"{m[1]}{folder}/", key)
            value = path = _beside(source, value)
            if self._trusted(source) and path in self._configs:
                value = self._included(path)
            else:
                why = self._missing(path)
        elif key == _IGNORE and os.path.isabs(path):
            value = self._ignore_list(path, source)
        elif key in (*_FILES, *_FOLDERS) or _AUTHORITIES.fullmatch(key):
            why = self._missing(path)
            if key == _ATTRIBUTES and self._attributes and os.path.isabs(path) and not why:
                value = self._attribute_list(path)
        elif key.replace("gpg.program", "gpg.openpgp.program") in dict(self.overrides):
            return
        elif _PROXY.fullmatch(key):
            why = "connections go through the gateway"
        elif (program := config.program(key, value)) and self._lost(program):
            why = f"{program} is not there inside"
        if why:
            self._leave_out(key, why, source)
        # Without its hooks path, git would run the repository's hooks, which it does not outside.
        if not why or key == _HOOKS:
            yield key, value

    def _included(self, path: str) -> str:
        if path not in self._names:
            self._names[path] = name = f"{GIT_CONFIG}.{len(self._names)}"
            self._files[name] = config.render(self._carried(path))
        return self._names[path]

    def _ignore_list(self, path: str, source: str) -> str:
        found, content = resolve(path), b""
        chosen = (not source or self._trusted(source)) and not self._untrusted.planted(found)
        shown = self._resolver.rules.verdict(found.path).access.visible
        if stat.S_ISREG(found.mode) and (shown or chosen) and not self._resolver.denied(found.path):
            try:
                content = read_in_place(found.path, _MAX_IGNORE) + b"\n"
            except PermissionError:
                self._resolver.warnings.append(f"{path} cannot be read, so git ignores less inside")
        elif why := self._missing(path):
            self._leave_out(_IGNORE, why, source)
        name = "/run/stockade/gitignore" + f".{len(self._files)}" * bool(self._files)
        self._files[name] = content + self._hidden
        return name

    def _attribute_list(self, path: str) -> str:
        """The user's own lines come last, and so win. Their file is one that is visible inside."""
        found = resolve(path) if path else None
        regular = found and stat.S_ISREG(found.mode) and os.access(found.path, os.R_OK)
        content = read_in_place(found.path, _MAX_IGNORE) if found and regular else b""
        name = f"/run/stockade/gitattributes.{len(self._files)}"
        self._files[name] = self._attributes + content
        return name

    def _missing(self, path: str) -> str:
        """Why a file that git finds outside is of no use inside, if that is so."""
        found = resolve(path) if os.path.isabs(path) else None
        if not found or not found.exists or found.path == os.devnull:
            return ""
        if self._resolver.rules.verdict(found.path).access.visible:
            return ""
        advice = self._resolver.policy.managed.forbids("filesystem.read") or "--read grants it"
        return f"{path} is not visible inside ({advice})"

    def _lost(self, program: str) -> bool:
        """Is it there outside, and not inside?"""
        resolver, program = self._resolver, os.path.expanduser(program)
        if "/" in program:
            return bool(self._missing(program))
        variables = Environment(resolver.policy, (), {}).variables(resolver.host.environ)

        def on(search_path: str) -> list[str]:
            folders = (*search_path.split(":"), *_GIT_PROGRAMS)
            paths = (os.path.join(resolver.places.start, each, program) for each in folders)
            return [path for path in paths if os.access(path, os.X_OK)]

        inside = on(variables.get("PATH", os.defpath))
        return all(map(self._missing, inside)) and bool(on(resolver.host.environ.get("PATH", "")))

    def _leave_out(self, key: str, why: str, source: str) -> None:
        self.left_out[key] = why, source
        if _SHAPES_COMMITS.fullmatch(key):
            what = key.rpartition(".")[0] if key.startswith("filter.") else key
            self._resolver.warnings.append(
                f"git's {what} does not apply inside, so a commit may differ or fail: {why}"
            )

    def variables(self) -> dict[str, str]:
        """Nothing weaker overrides a repository's own settings."""
        entries = [*self.overrides, *((key, "false") for key in self._cannot_sign())]
        variables = {"GIT_CONFIG_COUNT": str(len(entries))} if entries else {}
        for number, (key, value) in enumerate(entries):
            variables |= {
                f"GIT_CONFIG_KEY_{number}": key,
                f"GIT_CONFIG_VALUE_{number}": value or "",
            }
        return variables

    def _cannot_sign(self) -> list[str]:
        """The settings to turn off."""
        own = {path: self._host.settings(path).entries for path in self._host.configs}
        entries = [(p, *e) for p, found in (self._configs | own).items() for e in found]
        signing = {k: p for p, k, v in entries if k in _SIGNING and str(v).lower() not in _OFF}
        if self._resolver.policy.gateway.signing.value:
            if source := signing.get("push.gpgsign"):
                self.left_out["push.gpgsign"] = "only commits and tags are signed", source
            return ["push.gpgsign"] * bool(source)
        keys = [os.path.expanduser(v) for _, k, v in entries if k == "user.signingkey" and v]
        keys = [key.removesuffix(".pub") for key in keys if os.path.isabs(key)]
        stores = (f"{self._resolver.places.home}/.gnupg", *keys)
        if not signing or any(resolve(s).exists and not self._missing(s) for s in stores):
            return []  # a user who has granted the key can sign
        self.left_out |= {key: ("the key is not there inside", p) for key, p in signing.items()}
        if own.keys() & {*signing.values()} or self._host.enabled_here([*signing]):
            advice = (
                self._resolver.policy.managed.forbids("signing")
                or "add 'signing: true' to a profile"
            )
            self._resolver.warnings.append(
                "git is set to sign, but the key is not there inside, so its work is unsigned; "
                + advice
            )
        return list(signing)


def _beside(config_path: str, named: str) -> str:
    return os.path.join(os.path.dirname(config_path), os.path.expanduser(named))
