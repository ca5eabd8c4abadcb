"""Turns a policy's path rules into rules on real paths, and adds those that always hold."""

import os
import pwd
import stat
from contextlib import suppress

from stockade.errors import StockadeError
from stockade.paths import enclosing, lineage, within
from stockade.plan import devices, own
from stockade.plan.access import GRANTS, Access, Rule, Rules
from stockade.plan.hostile import Hostile
from stockade.plan.links import Link, Resolved, resolve
from stockade.plan.model import Mount
from stockade.plan.tools import Tools
from stockade.plan.walk import Found, Patterns, walk
from stockade.policy.model import GPU, Kind, Origin, PathRule, Places, Policy, Toolchain
from stockade.state import State

FRESH = ("/proc", "/dev", "/tmp", "/run", "/var/tmp")
MAX_MATCHES = 1500
_KERNEL = ("/proc", "/dev")
_HOST_SOCKET = Origin("a socket, pipe or device of the host")
_CLOSED = Origin("a folder that cannot be searched")


class Resolver:
    """Each method adds one group of rules. Later groups ask what the earlier ones made visible."""

    def __init__(self, policy: Policy, places: Places, state: State) -> None:
        self._policy = policy
        self._places = places
        self._state = state
        self._granted_by_name: set[str] = set()
        self._plain: dict[str, bool] = {}
        self.rules = Rules()
        self.links: list[Link] = []
        self.devices: list[Mount] = []
        self.warnings: list[str] = []
        self.toolchains: list[Toolchain] = []
        self.hostile = Hostile.of(policy, places, state)

    def _written(self, *kinds: Kind, patterns: bool = False) -> list[PathRule]:
        return [r for r in self._policy.paths if r.kind in kinds and bool(r.pattern) == patterns]

    def _check_workspace(self) -> None:
        if within(self._places.home, self._places.workspace):
            raise StockadeError(
                f"{self._places.workspace} cannot be the workspace: it holds the home directory",
                hint="change to a project's folder, name one with -C, or use 'workspace: none'",
            )

    def add(self, kind: Kind, found: Resolved, origin: Origin) -> None:
        self.rules.add(Rule(kind, found.path, origin, found.mode))

    def add_grants(self) -> None:
        places, setting = self._places, self._policy.workspace
        if setting.value == "review":
            raise StockadeError("this version of Stockade cannot enforce 'workspace: review'")
        if setting.value != "none":
            self._check_workspace()
        self.hostile.follow(self._state.named, "the state folder")
        for path in FRESH:
            self.rules.add(Rule(Kind.PRIVATE, path, Origin("fresh for each run"), stat.S_IFDIR))
        self.rules.add(Rule(Kind.PRIVATE, places.home, self._policy.home.origin, stat.S_IFDIR))
        self.links += resolve(os.path.expanduser("~")).links
        for rule in self._written(Kind.SYSTEM):
            if (found := resolve(rule.base)).exists:
                self.links += found.links
                if not enclosing(found.path, {r.path for r in self.rules.of(Kind.SYSTEM)}):
                    self.add(Kind.SYSTEM, found, rule.origin)
        if setting.value != "none":
            kind = Kind.WRITE if setting.value == "direct" else Kind.READ
            self.grant(kind, self.hostile.follow(places.typed, "the workspace"), setting.origin)
        for rule in self._written(*GRANTS, Kind.SOCKETS):
            found = self.hostile.follow(rule.base, rule.origin)
            if stat.S_ISSOCK(found.mode) and (warning := devices.socket_warning(found.path)):
                self.warnings.append(f"{rule.origin}: {warning}")
            if found.exists and rule.kind is Kind.SOCKETS and not stat.S_ISSOCK(found.mode):
                hint = "name the socket itself, or list a file or folder under read"
                raise StockadeError(f"{rule.base} is not a socket", where=rule.origin, hint=hint)
            if found.exists:
                self.grant(rule.kind if rule.kind in GRANTS else Kind.READ, found, rule.origin)
                self._granted_by_name.add(found.path)
            else:
                why = f"is under the closed folder {found.path}" if found.mode else "does not exist"
                self.warnings.append(f"{rule.origin}: {rule.base} {why}, so it is not granted")

    def grant(self, kind: Kind, found: Resolved, origin: Origin) -> None:
        own.refuse_state_grant(found.path, self._state.path, origin)
        if devices.is_device(found):
            hint = "list it under filesystem.devices"
            raise StockadeError(f"{found.path} is a device", where=origin, hint=hint)
        if found.closed:
            hint = f"run as a user who may enter {found.path}: root has no such power inside"
            raise StockadeError(f"{found.path} is closed to the sandbox", where=origin, hint=hint)
        if found.path == "/" or enclosing(found.path, _KERNEL):
            hint = "name the folders that the command needs; /proc and /dev are the sandbox's own"
            raise StockadeError(f"{found.path} cannot be granted", where=origin, hint=hint)
        self.links += found.links
        self.add(kind, found, origin)

    def add_devices(self) -> None:
        for rule in self._written(Kind.DEVICES):
            if rule.base != GPU:
                self.hostile.follow(rule.base, rule.origin)
            if not (found := devices.mounts(rule)):
                self.warnings.append(f"{rule.origin}: this machine has no {rule.base} to grant")
            self.devices += found
            for folder in map(resolve, devices.GPU_SYSFS if found and rule.base == GPU else ()):
                if folder.exists:
                    self.add(Kind.SYSTEM, folder, rule.origin)

    def add_tools(self, search_path: str, command: str) -> None:
        tools = Tools(self._policy.conventions, self._places, self.rules, self.hostile)
        for path in own.interpreter_files():
            tools.show(path, Origin("the Python that runs the gate"))
        tools.search(search_path.split(":"), command)
        self.links += tools.links
        self.toolchains = tools.used
        secrets = {resolve(rule.base).path for rule in self._secrets() if not rule.pattern}
        secrets.add(self._state.path)
        for found, origin in tools.found.values():
            parent = os.path.dirname(found.path)
            if not enclosing(parent, tools.found) and not enclosing(found.path, secrets):
                self.add(Kind.TOOL, found, origin)

    def _secrets(self) -> list[PathRule]:
        """The built-in list holds for the account's home too, when HOME points elsewhere."""
        rules, home = self._written(Kind.SECRET), self._places.home
        with suppress(KeyError):
            if (account := pwd.getpwuid(os.getuid()).pw_dir) != home:
                below = [rule for rule in rules if within(rule.base, home)]
                rules += [r._replace(base=account + r.base.removeprefix(home)) for r in below]
        return rules

    def add_restrictions(self) -> None:
        written = self._written(Kind.DENY, Kind.PROTECT, Kind.GUARD, Kind.TRIPWIRE)
        for rule in (*written, *self._secrets()):
            self.restrict(rule.kind, rule.base, rule.origin)
        for rule in self._written(Kind.UNPROTECT):
            self.add(rule.kind, self.hostile.follow(rule.base, rule.origin), rule.origin)
        default_state = os.path.join(self._places.home, ".local/state/stockade")
        for path in (self._state.path, default_state):
            self.restrict(Kind.DENY, path, Origin("Stockade's state"))
        own.refuse_injection(self.rules)
        for path in own.code():
            if os.path.exists(path):
                self.restrict(Kind.PROTECT, path, Origin("Stockade's own code"))
        if self.rules.verdict(resolve(self._places.config).path).access is Access.WRITE:
            os.makedirs(self._places.config, exist_ok=True)  # or the sandbox could supply it
        for path in (self._places.config, *self._policy.files):
            self.restrict(Kind.GUARD, path, Origin("a profile in use"))

    def restrict(self, kind: Kind, path: str, origin: Origin) -> None:
        """Restrict what a path leads to. Following a link here can only take access away."""
        found = resolve(path)
        if found.closed:
            # The owner could open it from inside, so all of it goes.
            self.add(Kind.DENY, found, _CLOSED)
            return
        if kind is Kind.SECRET and found.path in self._granted_by_name:
            return
        if link := self.hostile.planted(found):
            grant = self.rules.verdict(found.path).grant
            if kind in (Kind.SECRET, Kind.GUARD):
                if not grant or grant.kind not in GRANTS or grant.path == found.path:
                    return  # a planted link must not put a mask on the system or a whole grant
            elif self.rules.verdict(link.path).access is Access.WRITE and origin.source[0] in "/-":
                self.warnings.append(
                    f"{origin}: {link.path} is a link, which the sandbox can change for later "
                    f"runs; name {found.path} instead"
                )
        self.add(kind, found, origin)

    def add_matches(self) -> Found:
        """Expand the patterns, and hide what the walk comes across."""
        rules = []
        for rule in self._written(*Kind, patterns=True):
            if rule.base:
                grants = rule.kind in GRANTS
                base = self.hostile.follow(rule.base, rule.origin) if grants else resolve(rule.base)
                self.links += base.links if grants else ()
                if base.closed:
                    self.add(Kind.DENY, base, _CLOSED)
                    continue
                rule = rule._replace(base=base.path)
            rules.append(rule)
        patterns = Patterns(rules, self._policy.conventions.dependency_folders)
        granted = [rule.path for rule in self.rules.of(*GRANTS) if stat.S_ISDIR(rule.mode)]
        found = walk(patterns, granted, self._reachable)
        self._search_tools(patterns, found)
        self._add_found(found)
        return found

    def _reachable(self, folder: str) -> bool:
        if folder not in self.rules.at and self._plain.get(os.path.dirname(folder)):
            self._plain[folder] = True
            return True
        self._plain[folder] = visible = self.rules.verdict(folder).access.visible
        shown = self.rules.of(*GRANTS, Kind.TOOL, Kind.SYSTEM) if not visible else ()
        return visible or any(within(rule.path, folder) for rule in shown)

    def _search_tools(self, patterns: Patterns, found: Found) -> None:
        """Toolchains are too large to walk. Credentials sit at their top, if anywhere."""
        notable, _ = patterns.view(patterns.everywhere)
        for tool in self.rules.of(Kind.TOOL):
            with suppress(NotADirectoryError, PermissionError):
                for name in filter(notable, os.listdir(tool.path)):
                    ended, _ = patterns.step(patterns.everywhere, name)
                    found.matches.extend((rule, f"{tool.path}/{name}") for rule in ended)

    def _add_found(self, found: Found) -> None:
        if len(found.matches) > MAX_MATCHES:
            rules = [rule for rule, _ in found.matches]
            worst = max(set(rules), key=rules.count)
            raise StockadeError(
                f"'{worst}' matches {rules.count(worst)} paths, and {MAX_MATCHES} is the most",
                where=worst.origin,
                hint="name the folders that hold them, or use a smaller workspace",
            )
        for rule, path in found.matches:
            if rule.kind in GRANTS:
                target = resolve(path)
                plain = target.folder or stat.S_ISREG(target.mode)
                if plain and not (target.links or target.closed or within(path, self._state.path)):
                    self.grant(rule.kind, target, rule.origin)
        for rule, path in found.matches:
            if rule.kind not in GRANTS and not (rule.kind is Kind.SECRET and self._spared(path)):
                self.restrict(rule.kind, path, rule.origin)
        for path in found.closed:
            self.add(Kind.DENY, resolve(path), _CLOSED)
        for path in {*found.special, *_bound_sockets()}:
            target = resolve(path)
            if target.closed and self.rules.verdict(target.path).access is Access.WRITE:
                self.add(Kind.DENY, target, _CLOSED)
            special = target.exists and not (target.folder or stat.S_ISREG(target.mode))
            if special and target.path not in self._granted_by_name:
                self.add(Kind.DENY, target, _HOST_SOCKET)

    def _spared(self, path: str) -> bool:
        name = os.path.basename(path)
        # A folder named .env is a venv.
        venv = name.startswith(".env") and os.path.isdir(path)
        return venv or name.endswith(self._policy.conventions.template_endings)

    def hide_closed_system_folders(self) -> None:
        """Root may not enter these either, so a rule below one needs a mask to be mounted on."""
        for path in list(self.rules.at):
            for folder in reversed(list(lineage(path))[1:]):
                verdict = self.rules.verdict(folder)
                if verdict.access.visible and verdict.grant and verdict.grant.kind is Kind.SYSTEM:
                    found = resolve(folder)
                    if found.folder and not found.mode & stat.S_IXOTH:
                        self.add(Kind.DENY, found, _CLOSED)


def _bound_sockets() -> list[str]:
    """The kernel's list finds sockets in the folders that the walk leaves out."""
    with open("/proc/net/unix", "rb") as file:
        rows = [line.rstrip(b"\n").split(None, 7) for line in file]
    return [os.fsdecode(row[7]) for row in rows if len(row) == 8 and row[7].startswith(b"/")]
