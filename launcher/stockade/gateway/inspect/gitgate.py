"""Applies the `git` entries, and the search for private content, to pushes over HTTP."""

import os
import threading
from typing import IO, TYPE_CHECKING, Any

from stockade.gateway.admit import Link
from stockade.gateway.inspect.fingerprints import Index
from stockade.gateway.inspect.leaks import Scan
from stockade.gateway.inspect.secrets import Secret
from stockade.gateway.protocols.http1 import Request
from stockade.gateway.rules.decide import gated
from stockade.git import packs, protocol
from stockade.policy import remotes, urlpaths
from stockade.policy.hosts import covers, join_port
from stockade.policy.model import Remote
from stockade.state import pushes

if TYPE_CHECKING:
    from stockade.gateway.routes.inspector import Inspector

_MAX_COMMANDS = 1024 * 1024
_DUMB_PUSH = (b"LOCK", b"MKCOL", b"MOVE", b"PROPFIND")  # git's older way, over WebDAV
_unpacking = threading.Lock()  # a pack is read in memory, so one at a time


class Declined(Exception):
    """With the report from which git prints a reason beside each branch."""

    def __init__(self, commands: protocol.Commands, reasons: list[str], hint: str = "") -> None:
        super().__init__(reasons[0])
        self.report = protocol.report(commands, (f"{r}; {hint}" if hint else r for r in reasons))
        self.hint = hint


class Gate:
    """One request, as the `git` entries of its host see it."""

    def __init__(self, inspector: "Inspector", link: Link, request: Request) -> None:
        self._inspector = inspector
        self._link = link
        self._request = request
        _, host, port = link.target
        self._on_host = [
            r for r in inspector.policy.gateway.git if covers(gated(r.host), host, port)
        ]
        target = request.target.decode()
        path = urlpaths.normalise(target.partition("?")[0])
        names = ("info/refs", "git-upload-pack", "git-receive-pack")
        self.remotes: list[Remote] = [
            remote
            for remote in self._on_host
            if port in remote.host.ports and path in remotes.endpoints(remote, *names)
        ]
        for _ in range(3):  # as loosely as any server might read it
            target = urlpaths.unquote(target).decode(errors="replace")
        path_text, _, query = target.lower().partition("?")
        self.advertises = request.method == b"GET" and "service=git-receive-pack" in query
        self.pushes = request.method != b"GET" and "git-receive-pack" in path_text + query
        self.holds = any(remote.hold for remote in self.remotes)

    @property
    def limits(self) -> bool:
        return bool(self._on_host)

    def refusal(self) -> str | None:
        """From the request's head alone."""
        if not self.limits or not (
            self.advertises or self.pushes or self._request.method in _DUMB_PUSH
        ):
            return None
        if not self.remotes or self._request.method in _DUMB_PUSH:
            return f"{self._on_host[0].host.origin} allows pushes only to the repository it names"
        if not any(remote.push for remote in self.remotes):
            return f"{self.remotes[0].host.origin} allows fetching only"
        return None

    def check(self, body: IO[bytes], index: Index | None, facts: dict[str, Any]) -> None:
        """Returns if the push may be sent now. Otherwise Declined, or ValueError."""
        commands = protocol.parse_commands(body.read(_MAX_COMMANDS))
        size, count = body.seek(0, os.SEEK_END), len(commands.updates)
        # A `shallow` line can carry any bytes as capabilities, so only the bare end mark passes.
        if not count and size > len(b"0000"):
            raise ValueError("a push that names no branch carries data")
        body.seek(commands.end)
        bare = body.read(4) in (b"", b"PACK")  # whatever a server takes as a capability's name
        reasons = [
            protocol.refusal(self.remotes, commands, u) for u in commands.updates if self.limits
        ]
        if self.limits and not bare:
            reasons = [reason or "push options are not allowed" for reason in reasons]
        if first := next(filter(None, reasons), None):
            raise Declined(
                commands, [reason or f"it came with a refused one: {first}" for reason in reasons]
            )
        if not count or not (index or self.holds):
            return  # before a large push, git tries its log-in with an empty one
        try:
            if size > packs.MAX_BYTES:
                raise ValueError(f"a push of more than {packs.MAX_BYTES >> 20} MiB cannot be read")
            with _unpacking:
                body.seek(0)
                name = self._examine(body.read(), commands, index, facts)
        except ValueError as error:
            raise Declined(commands, [str(error)] * count) from None
        if name:
            hint = f"to send it: stockade approve {name}"
            raise Declined(commands, ["the push is held for approval"] * count, hint)

    def _examine(
        self, body: bytes, commands: protocol.Commands, index: Index | None, facts: dict[str, Any]
    ) -> str | None:
        objects = pushes.objects(body, commands)
        if index:
            scan = Scan(index)
            for data in (body[: commands.end], *(each.data for each in objects.values())):
                scan.feed(data)
        if not self.holds:
            return None
        packs.describe(objects, contents=False)  # what cannot be shown cannot be approved
        return pushes.store(self._inspector.material.folder, facts, body)

    def delivery(self, request: Request, secure: bool, secrets: list[Secret]) -> dict[str, Any]:
        """What sending it later takes. Of the sandbox's headers, only the log-in is kept."""
        _, host, port = self._link.target
        if not self.holds:
            return {}
        trust, authority = (
            self._inspector.trust,
            join_port(host, port).removesuffix(":443" * secure),
        )
        path = self._request.target.decode().partition("?")[0]
        headers = {
            "Host": authority,
            "User-Agent": "git/stockade",
            "Content-Type": "application/x-git-receive-pack-request",
            "Authorization": request.headers.get(b"authorization").decode("latin-1"),
        }
        return {
            "remote": f"http{'s' * secure}://{authority}{path.rpartition('/')[0]}",
            "host": str(host),
            "port": port,
            "address": self._link.server.getpeername()[0],
            "denied": [  # the name may lead to one of these addresses by then
                (rule.host, rule.ports, str(rule.origin))
                for rule in self._inspector.policy.deny
                if rule.network and not rule.narrow
            ],
            "path": path,
            "secure": secure,
            "headers": [pair for pair in headers.items() if pair[1]],
            "credentials": [
                {
                    "name": s.credential.name,
                    "placeholder": s.placeholder,
                    "source": s.credential.source,
                }
                for s in secrets
            ],
            "system": trust.system,
            "authorities": [certificate.hex() for certificate in trust.extra],
        }
