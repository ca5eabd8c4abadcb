"""Prepares a launch for inspection: real values stay out, placeholders and the run's CA go in."""

import json
import os
from contextlib import ExitStack
from typing import Any

from stockade.errors import StockadeError
from stockade.gateway.config import Secrets
from stockade.linux.children import START_SECONDS, Child, wait_readable
from stockade.plan import authorities, inspection
from stockade.plan.model import Mount, Plan
from stockade.policy.credentials import MARK
from stockade.run.vault import Vault


class Shield:
    def __init__(self, plan: Plan, vault: Vault, folder: str, stack: ExitStack) -> None:
        self._folder = folder
        self._stack = stack
        self._vault = vault
        self._stores: dict[str, int] = {}
        self._certificate, certificate = os.pipe()
        self.descriptors = [certificate, vault.descriptor]  # the gateway's
        for descriptor in (self._certificate, certificate):
            stack.callback(os.close, descriptor)
        marks = {inspection.mark(each) for each in plan.policy.gateway.credentials}
        # An optional credential that is absent asks for no inspection, and excludes nothing.
        present = tuple(vault.placeholders)
        policy = plan.policy._replace(gateway=plan.policy.gateway._replace(credentials=present))
        mounts = []
        for mount in plan.mounts:
            if mount.content in marks:
                text = self._placeholder_file(mount)
                if text or plan.rules.verdict(os.path.dirname(mount.target)).access.visible:
                    mounts.append(mount._replace(content=text.encode()))
            elif mount.origin == authorities.ORIGIN and policy.inspects:
                mounts.append(self._filled_later(mount))
            else:
                mounts.append(mount)
        self.plan = plan._replace(policy=policy, mounts=tuple(mounts))
        if not policy.inspects:
            vault.close()

    def _placeholder_file(self, mount: Mount) -> str:
        """Never a copy of the source: its other fields, such as a refresh token, are secret too."""
        here = [each for each in self._vault.placeholders if inspection.mark(each) == mount.content]
        by_name = {each.name: text for each, text in self._vault.placeholders.items()}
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

    def material(self) -> Secrets:
        """Runs in the gateway, so that no other process ever has the CA's key."""
        from stockade.gateway.inspect.authority import Authority

        secrets, private = self._vault.take()
        authority = Authority()
        os.write(self.descriptors[0], authority.certificate)
        return Secrets(authority, secrets, private, self._folder)

    def install_authority(self, gateway: Child) -> None:
        if self._certificate not in wait_readable(
            [self._certificate, gateway.pidfd], START_SECONDS
        ):
            raise StockadeError(
                f"the gateway made no certificate authority: {gateway.last_words()}"
            )
        self._vault.close()
        trust = self.plan.network.trust
        extra = (*trust.extra, os.read(self._certificate, 4096))
        for mount in authorities.files(trust._replace(extra=extra)):
            with open(self._stores[mount.target], "wb", closefd=False) as file:
                file.write(mount.content or b"")
