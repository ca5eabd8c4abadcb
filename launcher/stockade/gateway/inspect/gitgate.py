"""Applies the `git` entries, and the search for private content, to pushes over HTTP."""

import os
import threading
from collections.abc import Iterable, Iterator
from typing import IO

from stockade.gateway.inspect.fingerprints import Index
from stockade.gateway.inspect.leaks import Scan
from stockade.gateway.inspect.secrets import Secret
from stockade.gateway.messages import Headers, Request, Response
from stockade.gateway.rules.decide import Decision, Target, gated
from stockade.git import packs, protocol
from stockade.host.certificates import Trust
from stockade.policy import remotes, urlpaths
from stockade.policy.hosts import covers, join_port
from stockade.policy.model import Policy, Remote
from stockade.state import pushes

_MAX_COMMANDS = 1024 * 1024
_MAX_ADVERTISEMENT = 64 * 1024 * 1024
_DUMB_PUSH = ("LOCK", "MKCOL", "MOVE", "PROPFIND")  # git's older way, over WebDAV
_unpacking = threading.Lock()  # a pack is read in memory, so one at a time


class Declined(Exception):
    """A push is not sent. From the answer, git prints a reason beside each branch."""

    def __init__(self, commands: protocol.Commands, reasons: list[str], hint: str = "") -> None:
        report = protocol.report(commands, (f"{r}; {hint}" if hint else r for r in reasons))
        self.answer = Response(200, b"OK", Headers([(b"Content-Type", protocol.RESULT)]), [report])
        self.decision = Decision(False, reasons[0], hint=hint)


class Gate:
    """One request, as the `git` entries of its host see it."""

    def __init__(self, policy: Policy, target: Target, request: Request) -> None:
        self._policy, self._target, self._request = policy, target, request
        _, host, port = target
        self._on_host = [r for r in policy.gateway.git if covers(gated(r.host), host, port)]
        self.limits = bool(self._on_host)
        path = urlpaths.normalise(request.path.partition("?")[0])
        names = ("info/refs", "git-upload-pack", "git-receive-pack")
        self.remotes: list[Remote] = [
            remote
            for remote in self._on_host
            if port in remote.host.ports and path in remotes.endpoints(remote, *names)
        ]
        loose = request.path
        for _ in range(3):  # as loosely as any server might read it
            loose = urlpaths.unquote(loose).decode(errors="replace")
        path_text, _, query = loose.lower().partition("?")
        self.advertises = request.method == "GET" and "service=git-receive-pack" in query
        self.pushes = request.method != "GET" and "git-receive-pack" in path_text + query
        self.holds = any(remote.hold for remote in self.remotes)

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

    def check(
        self, body: IO[bytes], index: Index | None, folder: str, held: pushes.Destination | None
    ) -> None:
        """Returns if the push may be sent now. Otherwise Declined, or ValueError."""
        body.seek(0)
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
        if not count or not (index or held):
            return  # before a large push, git tries its log-in with an empty one
        try:
            if size > packs.MAX_BYTES:
                raise ValueError(f"a push of more than {packs.MAX_BYTES >> 20} MiB cannot be read")
            with _unpacking:
                body.seek(0)
                _examine(data := body.read(), commands, index, shown=bool(held))
                name = held and pushes.store(folder, held, data)
        except ValueError as error:
            raise Declined(commands, [str(error)] * count) from None
        if name:
            hint = f"to send it: stockade approve {name}"
            raise Declined(commands, ["the push is held for approval"] * count, hint)

    def destination(
        self, headers: Headers, secure: bool, address: str, trust: Trust, secrets: list[Secret]
    ) -> pushes.Destination:
        """What sending it later takes. Of the sandbox's headers, only the log-in is kept."""
        _, host, port = self._target
        authority = join_port(host, port).removesuffix(":443" * secure)
        path = self._request.path.partition("?")[0]
        kept = {
            "Host": authority,
            "User-Agent": "git/stockade",
            "Content-Type": "application/x-git-receive-pack-request",
            "Authorization": headers.get(b"authorization").decode("latin-1"),
        }
        denied = (rule for rule in self._policy.deny if rule.network and not rule.narrow)
        return pushes.Destination(
            remote=f"http{'s' * secure}://{authority}{path.rpartition('/')[0]}",
            host=str(host),
            port=port,
            address=address,
            path=path,
            secure=secure,
            headers=[pair for pair in kept.items() if pair[1]],
            credentials=[
                pushes.Login(s.credential.name, s.placeholder, s.credential.source) for s in secrets
            ],
            system=trust.system,
            authorities=[certificate.hex() for certificate in trust.extra],
            denied=[(rule.host, rule.ports, str(rule.origin)) for rule in denied],
        )


def _examine(body: bytes, commands: protocol.Commands, index: Index | None, *, shown: bool) -> None:
    objects = packs.of_push(body, commands)
    if index:
        scan = Scan(index)
        for data in (body[: commands.end], *(each.data for each in objects.values())):
            scan.feed(data)
    if shown:
        packs.describe(objects, contents=False)  # what cannot be shown cannot be approved


def whole_objects_only(body: Iterable[bytes]) -> Iterator[bytes]:
    advertisement = bytearray()
    for part in body:
        advertisement += part
        if len(advertisement) > _MAX_ADVERTISEMENT:
            raise EOFError
    yield protocol.without_thin_packs(bytes(advertisement))
