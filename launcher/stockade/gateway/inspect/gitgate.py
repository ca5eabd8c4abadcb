"""Applies the `git` entries, and the search for private content, to pushes."""

import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from stockade.gateway.inspect.fingerprints import Index
from stockade.gateway.inspect.leaks import Scan
from stockade.gateway.inspect.secrets import Secret
from stockade.gateway.journal import Refused, Unreachable
from stockade.gateway.messages import Headers, Request, Response
from stockade.gateway.rules.decide import Decision, Target, gated
from stockade.git import ancestry, lfs, packs, protocol
from stockade.host.certificates import Trust
from stockade.policy import remotes, urlpaths
from stockade.policy.hosts import covers, join_port
from stockade.policy.model import Policy, Remote
from stockade.state import pushes
from stockade.typed import IO, NamedTuple, Protocol

MAX_COMMANDS = 1024 * 1024
_USUALLY_ENOUGH = 4 * 1024 * 1024  # git puts the commits at the start of a pack
_MAX_QUESTIONS = 16  # to the server, for one push
_DUMB_PUSH = ("LOCK", "MKCOL", "MOVE", "PROPFIND")  # git's older way, over WebDAV
_unpacking = threading.Lock()  # a pack is read in memory, so one at a time


class Declined(Exception):
    """A push is not sent. From the answer, git prints a reason beside each branch."""

    def __init__(self, commands: protocol.Commands, reasons: list[str], hint: str = "") -> None:
        report = protocol.report(commands, (f"{r}; {hint}" if hint else r for r in reasons))
        self.answer = Response(200, b"OK", Headers([(b"Content-Type", protocol.RESULT)]), [report])
        self.decision = Decision(False, reasons[0], hint=hint)


class Visit(NamedTuple):
    """A request about a gated repository, from which the gateway makes requests of its own."""

    remotes: list[Remote]
    target: Target
    repository: str  # its URL
    login: Headers  # with the real value
    credential: str | None


class Forges(Protocol):
    """Makes those requests."""

    def includes(self, visit: Visit, old: str, tips: list[str]) -> bool: ...
    def large_files(self, visit: Visit, call: str, body: Iterable[bytes]) -> Response: ...
    def download_only(self, request: Request) -> Request | None: ...


class Gate:
    """One request, as the `git` entries of its host see it."""

    def __init__(self, policy: Policy, target: Target, request: Request) -> None:
        self._policy, self._target, self._request = policy, target, request
        _, host, port = target
        self._on_host = [r for r in policy.gateway.git if covers(gated(r.host), host, port)]
        self.limits = bool(self._on_host)
        path = urlpaths.normalise(request.path.partition("?")[0])
        names = ("info/refs", "git-upload-pack", "git-receive-pack", *remotes.LFS_CALLS)
        self.remotes: list[Remote] = [
            remote
            for remote in self._on_host
            if port in remote.host.ports and path in remotes.endpoints(remote, *names)
            if not remote.ssh
        ]
        self._name = next((n for n in names if self.remotes and str(path).endswith(n)), "")
        is_call = self._name in remotes.LFS_CALLS and request.method == "POST"
        self.lfs_call = self._name.removeprefix("info/lfs/") * is_call
        loose = request.path
        for _ in range(3):  # as loosely as any server might read it
            loose = urlpaths.unquote(loose).decode(errors="replace")
        path_text, _, query = loose.lower().partition("?")
        self.advertises = request.method == "GET" and "service=git-receive-pack" in query
        self.pushes = request.method != "GET" and "git-receive-pack" in path_text + query
        names_lfs = {*(parts := re.split(r"[/\\;]", path_text))} >= {"info", "lfs", "objects"}
        sends = self.limits and not self.lfs_call and request.method not in ("GET", "HEAD")
        self.other_lfs = sends and (names_lfs or "gitlab-lfs" in parts)  # of no entry's repository
        self.holds = any(remote.hold for remote in self.remotes)

    def refusal(self) -> str | None:
        """From the request's head alone."""
        if not self.limits or not (
            self.advertises or self.pushes or self._request.method in _DUMB_PUSH
        ):
            return None
        if not self.remotes or self._request.method in _DUMB_PUSH:
            return self.elsewhere()
        if not any(remote.push for remote in self.remotes):
            return f"{self.remotes[0].host.origin} allows fetching only"
        return None

    def elsewhere(self) -> str:
        return f"{self._on_host[0].host.origin} allows pushes only to the repository it names"

    def _authority(self, secure: bool) -> str:
        return join_port(*self._target[1:]).removesuffix(":443" * secure)

    def _repository(self, secure: bool) -> str:
        path = self._request.path.partition("?")[0].rsplit("/", self._name.count("/") + 1)[0]
        return f"http{'s' * secure}://{self._authority(secure)}{path}"

    def visit(self, headers: Headers, secure: bool, secrets: list[Secret]) -> Visit:
        """Of the sandbox's headers, only the log-in is kept."""
        login = Headers(pair for pair in headers if pair[0].lower() == b"authorization")
        used = ", ".join(secret.credential.name for secret in secrets) or None
        return Visit(self.remotes, self._target, self._repository(secure), login, used)

    def destination(
        self, headers: Headers, secure: bool, address: str, trust: Trust, secrets: list[Secret]
    ) -> pushes.Destination:
        """What sending it later takes. Of the sandbox's headers, only the log-in is kept."""
        kept = {
            "Host": self._authority(secure),
            "User-Agent": "git/stockade",
            "Content-Type": "application/x-git-receive-pack-request",
            "Authorization": headers.get(b"authorization").decode("latin-1"),
        }
        return destination(self._repository(secure), self._target, self._policy, trust)._replace(
            address=address,
            path=self._request.path.partition("?")[0],
            secure=secure,
            headers=[pair for pair in kept.items() if pair[1]],
            credentials=[
                pushes.Login(s.credential.name, s.placeholder, s.credential.source) for s in secrets
            ],
        )


def destination(remote: str, target: Target, policy: Policy, trust: Trust) -> pushes.Destination:
    """The part that does not depend on the protocol."""
    denied = (rule for rule in policy.deny if rule.network and not rule.narrow)
    return pushes.Destination(
        remote=remote,
        host=str(target.host),
        port=target.port,
        address="",
        path="",
        secure=False,
        headers=[],
        credentials=[],
        system=trust.system,
        authorities=[certificate.hex() for certificate in trust.extra],
        denied=[(rule.host, rule.ports, str(rule.origin)) for rule in denied],
    )


def check(
    entries: list[Remote],
    body: IO[bytes],
    index: Index | None,
    folder: str,
    held: pushes.Destination | None,
    includes: Callable[[str, list[str]], bool],
) -> None:
    """Returns if the push may be sent now. Otherwise Declined, or ValueError.

    `includes` asks the server if a commit is among some others or their ancestors.
    """
    body.seek(0)
    commands = protocol.parse_commands(body.read(MAX_COMMANDS))
    size, count = body.seek(0, os.SEEK_END), len(commands.updates)
    # A `shallow` line can carry any bytes as capabilities, so only the bare end mark passes.
    if not count and size > len(b"0000"):
        raise ValueError("a push that names no branch carries data")
    body.seek(commands.end)
    bare = body.read(4) in (b"", b"PACK")  # whatever a server takes as a capability's name
    if entries:
        odd = None if bare else "push options are not allowed"
        _decline(
            commands, [protocol.refusal(entries, commands, u) or odd for u in commands.updates]
        )
        _decline(commands, list(_forced(entries, commands, body, includes)))
    if not count or not (index or held):
        return  # before a large push, git tries its log-in with an empty one
    try:
        if size > packs.MAX_BYTES:
            raise ValueError(f"a push of more than {packs.MAX_BYTES >> 20} MiB cannot be read")
        with _unpacking:
            body.seek(0)
            named = _examine(data := body.read(), commands, index, shown=bool(held))
            large = sorted(oid for oid in named if pushes.holds_large_file(folder, oid))
            name = held and pushes.store(folder, held._replace(large_files=large), data)
    except ValueError as error:
        raise Declined(commands, [str(error)] * count) from None
    if name:
        hint = f"to send it: stockade approve {name}"
        raise Declined(commands, ["the push is held for approval"] * count, hint)


def _decline(commands: protocol.Commands, reasons: list[str | None]) -> None:
    if first := next(filter(None, reasons), None):
        raise Declined(commands, [r or f"it came with a refused one: {first}" for r in reasons])


def _forced(
    entries: list[Remote],
    commands: protocol.Commands,
    body: IO[bytes],
    includes: Callable[[str, list[str]], bool],
) -> Iterator[str | None]:
    """A reason for each update. The server itself refuses one whose old id is not the branch's."""

    @cache
    def commits(most: int) -> dict[str, list[str]]:
        with _unpacking:
            body.seek(commands.end)
            found = packs.commits(body.read(most), len(commands.updates[0].new) // 2)
            return {name: ancestry.parents(content) for name, content in found}

    origin, questions = next((r.host.origin for r in entries if not r.force), None), 0
    for update in commands.updates:
        if not update.old.strip("0") or protocol.may_force(entries, update):
            yield None
            continue
        tips = ancestry.tips(commits(_USUALLY_ENOUGH), update)
        if tips != [update.old] and body.seek(0, os.SEEK_END) > _USUALLY_ENOUGH:
            tips = ancestry.tips(commits(packs.MAX_BYTES), update)
        try:
            if tips and tips != [update.old] and (questions := questions + 1) > _MAX_QUESTIONS:
                raise ValueError("push fewer branches at once")
            forward = tips == [update.old] or (tips and includes(update.old, tips))
        except (ValueError, OSError, EOFError, Refused, Unreachable) as error:
            yield f"{origin} allows only a fast-forward, and that could not be checked: {error}"
        else:
            yield None if forward else f"it is not a fast-forward, and {origin} sets force: false"


def _examine(
    body: bytes, commands: protocol.Commands, index: Index | None, *, shown: bool
) -> set[str]:
    """Returns the LFS objects that it points to."""
    objects = packs.of_push(body, commands)
    if index:
        scan = Scan(index)
        for data in (body[: commands.end], *(each.data for each in objects.values())):
            scan.feed(data)
    if shown:
        packs.describe(objects, contents=False)  # what cannot be shown cannot be approved
    return {oid for each in objects.values() if (oid := lfs.named_by(each.data))}


def whole_objects_only(body: Iterable[bytes]) -> Iterator[bytes]:
    advertisement = bytearray()
    for part in body:
        advertisement += part
        if len(advertisement) > protocol.MAX_ADVERTISEMENT:
            raise EOFError
    yield protocol.without_thin_packs(bytes(advertisement))
