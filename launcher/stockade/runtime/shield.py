"""Prepares a launch for inspection: real values stay out, placeholders and the run's CA go in."""

import json
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from stockade.errors import StockadeError
from stockade.files import read_regular
from stockade.gateway import pieces
from stockade.gateway.material import Material
from stockade.gateway.secrets import Missing, Secret
from stockade.plan import authorities, inspection
from stockade.plan.model import Mount, Plan
from stockade.policy.credentials import MARK
from stockade.policy.model import Kind
from stockade.runtime.children import START_SECONDS, Child, wait_readable

_MAX_PRIVATE = 8 * 1024 * 1024


class Shield:
    def __init__(self, plan: Plan, folder: str, stack: ExitStack) -> None:
        self._folder = folder
        self._stack = stack
        self._secrets = list(_secrets(plan))
        self._private = _private_pieces(plan)
        self._stores: dict[str, int] = {}
        self._certificate, certificate = os.pipe()
        self.descriptors = [certificate]  # the gateway's
        for descriptor in (self._certificate, certificate):
            stack.callback(os.close, descriptor)
        marks = {inspection.mark(each) for each in plan.policy.gateway.credentials}
        # An optional credential that is absent asks for no inspection, and excludes nothing.
        present = tuple(secret.credential for secret in self._secrets)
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

    def _placeholder_file(self, mount: Mount) -> str:
        """Never a copy of the source: its other fields, such as a refresh token, are secret too."""
        here = [s for s in self._secrets if inspection.mark(s.credential) == mount.content]
        by_name = {secret.credential.name: secret.placeholder for secret in self._secrets}
        if template := next(filter(None, (secret.credential.template for secret in here)), None):
            return MARK.sub(lambda found: by_name.get(found[1], ""), template)
        tree: dict[str, Any] = {}
        for secret in here:
            if not (keys := secret.credential.source.field):
                return f"{secret.placeholder}\n"
            branch = tree
            for key in keys[:-1]:
                branch = branch.setdefault(key, {})
            branch[keys[-1]] = secret.placeholder
        return json.dumps(tree) + "\n" if tree else ""

    def _filled_later(self, mount: Mount) -> Mount:
        """The CA is made in the gateway, which starts after the mounts but before the command."""
        path = os.path.join(self._folder, f"authorities-{os.urandom(4).hex()}")
        self._stores[mount.target] = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o444)
        self._stack.callback(os.close, self._stores[mount.target])
        self._stack.callback(os.unlink, path)
        return mount._replace(source=path)

    def material(self) -> Material:
        """Runs in the gateway, so that no other process ever has the CA's key."""
        from stockade.gateway.authority import Authority

        authority = Authority()
        os.write(self.descriptors[0], authority.certificate)
        return Material(authority, self._secrets, self._private, self._folder)

    def install_authority(self, gateway: Child) -> None:
        if self._certificate not in wait_readable(
            [self._certificate, gateway.pidfd], START_SECONDS
        ):
            raise StockadeError(
                f"the gateway made no certificate authority: {gateway.last_words()}"
            )
        trust = self.plan.network.trust
        extra = (*trust.extra, os.read(self._certificate, 4096))
        for mount in authorities.files(trust._replace(extra=extra)):
            with open(self._stores[mount.target], "wb", closefd=False) as file:
                file.write(mount.content or b"")


def _secrets(plan: Plan) -> Iterator[Secret]:
    env = {**os.environ, **{name: each.value for name, each in plan.policy.env_set.items()}}
    for credential in plan.policy.gateway.credentials:
        if plan.environment.decide(credential.name).verdict == "denied":
            continue
        try:
            secret = Secret(credential, plan.hostile, env)
        except Missing:
            if not credential.optional:
                raise
        else:
            plan.environment.shield(credential.name, secret.known[0], secret.placeholder)
            yield secret


def _private_pieces(plan: Plan) -> dict[bytes, str]:
    found: dict[bytes, str] = {}
    room = _MAX_PRIVATE
    for rule in plan.rules.of(Kind.TRIPWIRE):
        try:
            for path in _files(rule.path) if rule.mode else ():
                room -= len(content := read_regular(path, room))
                found |= dict.fromkeys(pieces.of(content), path)
        except OSError as error:
            hint = "private files may hold 8 MiB in all; hide others with filesystem.deny"
            message = f"cannot watch for {error.filename}: {error.strerror}"
            raise StockadeError(message, where=rule.origin, hint=hint) from None
    return found


def _files(path: str) -> Iterator[str]:
    mode = os.lstat(path).st_mode
    if stat.S_ISREG(mode):
        yield path
    for name in os.listdir(path) if stat.S_ISDIR(mode) else ():
        yield from _files(f"{path}/{name}")
