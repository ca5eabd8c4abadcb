"""Turns a policy's path rules into rules on real paths, and adds those that always hold."""

import os
import stat
from collections.abc import Callable

from stockade.errors import StockadeError
from stockade.fs.links import Link, Resolved, resolve
from stockade.fs.paths import enclosing, lineage
from stockade.host.facts import HostFacts
from stockade.host.locations import refuse_home
from stockade.host.untrusted import Untrusted
from stockade.plan import devices, own
from stockade.plan.access import GRANTS, Access, Rule, Rules
from stockade.plan.environment import ToolVariable
from stockade.plan.model import Mount, Type
from stockade.plan.tools import Search
from stockade.policy import secrets
from stockade.policy.model import GPU, Kind, Origin, PathRule, Policy
from stockade.policy.patterns import covers
from stockade.state.copies import Copy
from stockade.state.folder import digest

FRESH = ("/proc", "/dev", "/tmp", "/run", "/var/tmp")
_LINK_DEPTH = 2  # reaches .claude/skills/NAME/SKILL.md
_CHECKOUTS = ("node_modules", "worktrees")
_KERNEL = ("/proc", "/dev")
CLOSED = Origin("a folder that cannot be searched")


class Resolver:
    """Each method adds one group of rules. Later groups ask what the earlier ones made visible."""

    def __init__(self, policy: Policy, host: HostFacts) -> None:
        places, state = host.places, host.state
        self.host = host
        self.policy = policy
        self.places = places
        self.state = state
        self.granted_by_name: set[str] = set()
        self.unmatched: set[PathRule] = set()
        self._secrets = {rule: resolve(rule.base) for rule in secrets.named(policy, places)}
        self.rules = Rules(policy.managed.files)
        self.links: list[Link] = []
        self.restricted_links: list[Link] = []
        self.devices: list[Mount] = []
        self.warnings = [*policy.warnings, *policy.managed.dropped]
        self.missing_folders: list[str] = []
        self.copies: list[Copy] = []
        self.carried: list[str] = []
        self.toolchains: list[ToolVariable] = []
        self.tool_mounts: list[Mount] = []
        self._denials: list[PathRule] | None = None
        self.blanks: dict[str, bytes] = {}
        self.tool_files: dict[str, str | bytes] = {}
        self.untrusted = Untrusted.of(policy, places, state)

    def written(self, *kinds: Kind, patterns: bool = False) -> list[PathRule]:
        return [r for r in self.policy.paths if r.kind in kinds and bool(r.pattern) == patterns]

    def add(self, kind: Kind, found: Resolved, origin: Origin) -> None:
        self.rules.add(Rule(kind, found.path, origin, found.mode))

    def add_grants(self) -> None:
        places, setting = self.places, self.policy.workspace
        if setting.value != "none":
            refuse_home(places)
        self.untrusted.follow(self.state.named, "the state folder")
        for path in FRESH:
            self.rules.add(Rule(Kind.PRIVATE, path, Origin("fresh for each run"), stat.S_IFDIR))
        self.rules.add(Rule(Kind.PRIVATE, places.home, self.policy.home.origin, stat.S_IFDIR))
        self.links += resolve(os.path.expanduser("~")).links
        for rule in self.written(Kind.SYSTEM):
            if (found := resolve(rule.base)).exists:
                self.links += found.links
                if not enclosing(found.path, {r.path for r in self.rules.of(Kind.SYSTEM)}):
                    self.add(Kind.SYSTEM, found, rule.origin)
        if setting.value != "none":
            kind = Kind.READ if setting.value == "read-only" else Kind.WRITE
            self.grant(
                kind,
                self.untrusted.follow(places.typed or places.workspace, "the workspace"),
                setting.origin,
            )
        for rule in self.written(*GRANTS, Kind.SOCKETS):
            found = self.untrusted.follow(rule.base, rule.origin)
            if stat.S_ISSOCK(found.mode) and (warning := devices.socket_warning(found.path)):
                self.warnings.append(f"{rule.origin}: {warning}")
            if found.exists and rule.kind is Kind.SOCKETS and not stat.S_ISSOCK(found.mode):
                hint = "name the socket itself, or list a file or folder under read"
                raise StockadeError(f"{rule.base} is not a socket", where=rule.origin, hint=hint)
            if found.exists:
                self.grant(rule.kind if rule.kind in GRANTS else Kind.READ, found, rule.origin)
                self.granted_by_name.add(found.path)
            else:
                self.unmatched.add(rule)
                why = f"is under the closed folder {found.path}" if found.mode else "does not exist"
                self.warnings.append(f"{rule.origin}: {rule.base} {why}, so it is not granted")

    def grant(self, kind: Kind, found: Resolved, origin: Origin) -> None:
        own.refuse_state_grant(found.path, self.state.path, origin)
        if devices.is_device(found):
            locked = self.policy.managed.forbids("filesystem.devices")
            hint = locked or "list it under filesystem.devices"
            raise StockadeError(f"{found.path} is a device", where=origin, hint=hint)
        if found.closed:
            hint = f"run as a user who may enter {found.path}: root has no such power inside"
            raise StockadeError(f"{found.path} is closed to the sandbox", where=origin, hint=hint)
        if found.path in ("/", "/run") or enclosing(found.path, _KERNEL):
            hint = "name narrower folders; /proc, /dev and /run are the sandbox's own"
            raise StockadeError(f"{found.path} cannot be granted", where=origin, hint=hint)
        self.links += found.links
        self.add(kind, found, origin)

    def add_devices(self) -> None:
        for rule in self.written(Kind.DEVICES):
            if rule.base != GPU:
                self.untrusted.follow(rule.base, rule.origin)
            if not (found := devices.mounts(rule)):
                self.unmatched.add(rule)
                self.warnings.append(f"{rule.origin}: this machine has no {rule.base} to grant")
            self.devices += found
            for folder in map(resolve, devices.GPU_SYSFS if found and rule.base == GPU else ()):
                if folder.exists:
                    self.add(Kind.SYSTEM, folder, rule.origin)

    def denied(self, path: str) -> bool:
        """For what Stockade carries in by itself, a denial of any folder above it is enough."""
        return bool(self.denials(path))

    def denials(self, path: str) -> set[PathRule]:
        if self._denials is None:
            rules = [rule for rule in self.policy.paths if rule.kind is Kind.DENY]
            self._denials = [*rules, *(r._replace(base=resolve(r.base).path) for r in rules)]
        return {rule for rule in self._denials if covers(rule, path)}

    def add_tools(
        self, search_path: str, command: str, more: Callable[[Search], object] | None = None
    ) -> None:
        tools = Search(self.policy, self.host, self.rules, self.untrusted, self.denials)
        hidden = {self.state.path, *(found.path for found in self._secrets.values())}
        for rule in self.written(Kind.TOOL):  # only `verify` has these
            if shown := tools.show(rule.base, rule.origin):
                del tools.found[shown.path]
                if not enclosing(shown.path, hidden):
                    self.add(Kind.TOOL, shown, rule.origin)
        for path in own.interpreter_files():
            tools.show(path, Origin("the Python that runs the gate"))
        if more:
            more(tools)
        tools.search(search_path.split(":"), command)
        self.links += tools.links
        self.toolchains, self.blanks = tools.variables, tools.blanks
        self.warnings += tools.warnings
        for found, origin in tools.found.values():
            parent = os.path.dirname(found.path)
            if not enclosing(parent, tools.found) and not enclosing(found.path, hidden):
                self.add(Kind.TOOL, found, origin)
        for path in tools.blanks:
            self.restrict(Kind.SECRET, path, Origin("a log-in among a tool's files"))
        for path, content in tools.files.items():
            if tools.at_home(path):
                self.tool_files[path] = content
            elif isinstance(content, bytes) and not self.rules.verdict(path).access.visible:
                origin = Origin("a tool's settings")
                self.tool_mounts.append(
                    Mount(Type.FILE, path, origin, folder=False, content=content)
                )

    def add_restrictions(self) -> None:
        for rule in self.written(Kind.DENY, Kind.PROTECT, Kind.GUARD, Kind.TRIPWIRE):
            if not self.restrict(rule.kind, rule.base, rule.origin).mode:
                self.unmatched.add(rule)
        for rule, found in self._secrets.items():
            self._restrict(rule.kind, found, rule.origin)
        for rule in self.written(Kind.UNPROTECT):
            self.add(rule.kind, found := self.untrusted.follow(rule.base, rule.origin), rule.origin)
            if not found.mode:
                self.unmatched.add(rule)
        default_state = os.path.join(self.places.home, ".local/state/stockade")
        for path in (self.state.path, default_state):
            self.restrict(Kind.DENY, path, Origin("Stockade's state"))
        own.refuse_injection(self.rules, self.host.environ, self.policy.managed)
        for path in own.code():
            if (found := resolve(path)).mode:
                self._restrict(Kind.PROTECT, found, Origin("Stockade's own code"))
        config = resolve(self.places.config)
        if not config.mode and self.rules.verdict(config.path).access is Access.WRITE:
            self.missing_folders.append(config.path)  # or the sandbox could supply it
            config = config._replace(mode=stat.S_IFDIR)
        for found in (config, *map(resolve, self.policy.files)):
            self._restrict(Kind.GUARD, found, Origin("a profile in use"))

    def copy(self, kind: str, path: str, *key: str) -> Copy:
        """Have the run keep a private copy. The caller mounts it."""
        name = digest("\0".join((f"{kind} {path}", *key)))[:32]
        self.copies.append(Copy(kind, path, self.state.join("copies", name)))
        return self.copies[-1]

    def note_links(self, found: Resolved) -> Resolved:
        """Changing a link on the way would take a restriction off its target in later runs."""
        self.restricted_links += found.links
        return found

    def restrict(self, kind: Kind, path: str, origin: Origin) -> Resolved:
        """Restrict what a path leads to. Following a link here can only take access away."""
        self._restrict(kind, found := resolve(path), origin)
        return found

    def _restrict(self, kind: Kind, found: Resolved, origin: Origin) -> None:
        if kind is Kind.SECRET and found.path in self.granted_by_name:
            return
        self.note_links(found)
        if found.closed:
            self.add(Kind.DENY, found, CLOSED)  # its owner could open it from inside
            return
        if kind in (Kind.SECRET, Kind.GUARD) and self.untrusted.planted(found):
            grant = self.rules.verdict(found.path).grant
            if not grant or grant.kind not in GRANTS or grant.path == found.path:
                return  # a planted link must not put a mask on the system or on a whole grant
        self.add(kind, found, origin)

    def guard_link_targets(self) -> None:
        """A hook is often a link to a script elsewhere in the project."""
        pending = [(rule, rule.path, 0) for rule in self.rules.of(Kind.GUARD)]
        for rule, folder, depth in pending:
            decided_by = rule if depth else self.rules.verdict(folder).rule
            if decided_by is not rule and not (decided_by and decided_by.origin == CLOSED):
                continue
            try:
                entries = list(os.scandir(folder))
            except (FileNotFoundError, NotADirectoryError):
                continue
            except PermissionError:
                if not os.access(folder, os.X_OK):
                    continue  # nor can the user run anything from it
                raise StockadeError(
                    f"{folder} cannot be listed, so what its links lead to cannot be protected",
                    where=rule.origin,
                    hint="make it readable",
                ) from None
            for entry in entries:
                if entry.is_symlink():
                    self.restrict(Kind.GUARD, entry.path, rule.origin)
                elif depth < _LINK_DEPTH and entry.is_dir() and entry.name not in _CHECKOUTS:
                    pending.append((rule, entry.path, depth + 1))

    def hide_closed_system_folders(self) -> None:
        """Root may not enter these either, so a rule below one needs a mask to be mounted on."""
        parents = {folder for path in self.rules.at for folder in list(lineage(path))[1:]}
        for folder in sorted(parents):  # each before those below it
            verdict = self.rules.verdict(folder)
            if verdict.access.visible and verdict.grant and verdict.grant.kind is Kind.SYSTEM:
                found = resolve(folder)
                if found.folder and not found.mode & stat.S_IXOTH:
                    self.add(Kind.DENY, found, CLOSED)
