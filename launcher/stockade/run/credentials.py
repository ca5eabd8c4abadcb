"""Prepares a launch for inspection: real values stay out, placeholders and the run's CA go in."""

import json
import os
from collections.abc import Iterable
from contextlib import ExitStack

from stockade.errors import StockadeError
from stockade.gateway.inspect.secrets import Secrets
from stockade.linux.children import START_SECONDS, Child, wait_readable
from stockade.plan import authorities, inspection
from stockade.plan.model import Mount, Plan
from stockade.policy.credentials import LOGIN_KINDS, MARK
from stockade.policy.model import Credential, Policy
from stockade.run.context import Context
from stockade.run.vault import Vault
from stockade.typed import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stockade.run.logins import Login


def with_credentials(policy: Policy, credentials: Iterable[Credential]) -> Policy:
    return policy._replace(gateway=policy.gateway._replace(credentials=tuple(credentials)))


class Credentials:
    """The launcher's side of inspection. It knows placeholders, and no value."""

    def __init__(self, plan: Plan, policy: Policy, run: Context, stack: ExitStack) -> None:
        self._plan, self._folder, self._stack = plan, run.folder, stack
        self._logins: dict[str, Login] = {}
        for each in plan.environment.credentials:
            if each.source.kind in LOGIN_KINDS:
                from stockade.run import logins

                self._logins[each.name] = logins.Login(each, plan, run)
        others = [c for c in plan.environment.credentials if c.source.kind not in LOGIN_KINDS]
        self._vault = Vault(others, plan, run, stack)
        self.placeholders = [
            *self._vault.placeholders,
            *(login.placeholder for login in self._logins.values()),
        ]
        self._stores: dict[str, int] = {}
        self._certificate, certificate = os.pipe()
        self.descriptors = [certificate, self._vault.descriptor]  # the gateway's
        for descriptor in (self._certificate, certificate):
            stack.callback(os.close, descriptor)
        # An optional credential that is absent asks for no inspection, and excludes nothing.
        self.policy = with_credentials(policy, (each.credential for each in self.placeholders))
        if not self.policy.inspects:
            self._vault.close()

    def filled(self, mounts: Iterable[Mount]) -> tuple[Mount, ...]:
        """With placeholders in the credentials' files, and room for the run's CA in the others."""
        marks = {inspection.mark(each) for each in self._plan.policy.gateway.credentials}
        filled = []
        for mount in mounts:
            if mount.content in marks:
                text = self._placeholder_file(mount)
                if text or self._plan.rules.verdict(os.path.dirname(mount.target)).access.visible:
                    filled.append(mount._replace(content=text.encode()))
            elif mount.origin == authorities.ORIGIN and self.policy.inspects:
                filled.append(self._filled_later(mount))
            else:
                filled.append(mount)
        return tuple(filled)

    def _placeholder_file(self, mount: Mount) -> str:
        """Never a copy of the source: its other fields, such as a refresh token, are secret too."""
        here = [c for c in self.policy.gateway.credentials if inspection.mark(c) == mount.content]
        for each in here:
            if each.source.kind in LOGIN_KINDS:
                return self._logins[each.name].file
        by_name = {each.credential.name: each.text for each in self.placeholders}
        if template := next(filter(None, (each.template for each in here)), None):
            return MARK.sub(lambda found: by_name.get(found[1], ""), template)
        tree: dict[str, Any] = {}
        for each in here:
            if not (keys := each.source.field):
                return f"{by_name[each.name]}\n"
            branch = tree
            for key in keys[:-1]:
                branch = branch.setdefault(key, {})
            branch[keys[-1]] = by_name[each.name]
        return json.dumps(tree) + "\n" if tree else ""

    def _filled_later(self, mount: Mount) -> Mount:
        """The CA is made in the gateway, which starts after the mounts but before the command."""
        path = os.path.join(self._folder, f"authorities-{os.urandom(4).hex()}")
        self._stores[mount.target] = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o444)
        self._stack.callback(os.close, self._stores[mount.target])
        self._stack.callback(os.unlink, path)
        return mount._replace(source=path)

    def settle(self, gate: int) -> None:
        """Once the private home has its settings, and before the command starts."""
        for login in self._logins.values():
            login.settle(gate)

    def for_gateway(self) -> Secrets:
        """Runs in the gateway, so that no other process ever has the CA's key."""
        from stockade.gateway.inspect.authority import Authority

        logins = [login.for_gateway(self.policy) for login in self._logins.values()]
        secrets, private = self._vault.take()
        authority = Authority()
        os.write(self.descriptors[0], authority.certificate)
        return Secrets(authority, [*secrets, *logins], private, self._folder)

    def install_authority(self, gateway: Child) -> None:
        if self._certificate not in wait_readable(
            [self._certificate, gateway.pidfd], START_SECONDS
        ):
            raise StockadeError(
                f"the gateway made no certificate authority: {gateway.last_words()}"
            )
        self._vault.close()
        trust = self._plan.network.trust
        extra = (*trust.extra, os.read(self._certificate, 4096))
        for mount in authorities.files(trust._replace(extra=extra), self._plan.network.stores):
            with open(self._stores[mount.target], "wb", closefd=False) as file:
                file.write(mount.content or b"")
