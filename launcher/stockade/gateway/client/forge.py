"""The gateway's own requests about one gated repository: to its server, and to its LFS storage."""

import copy
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from ssl import SSLContext
from urllib.parse import urljoin

from stockade.gateway.admit import Admission
from stockade.gateway.client import http
from stockade.gateway.inspect import bodies, masking
from stockade.gateway.messages import Headers
from stockade.gateway.protocols import lfs
from stockade.gateway.protocols.http1 import RequestHead, ResponseHead
from stockade.gateway.transport import tls
from stockade.git import ancestry
from stockade.host.certificates import Trust
from stockade.policy.hosts import LOCALHOST, parse_port, split_port, split_url
from stockade.policy.model import HostRule
from stockade.typed import IO

_SECONDS = 600
_REDIRECTS = 3
Reply = tuple[ResponseHead, Iterator[bytes]]


class Rejected(Exception):
    """An LFS server said no. The text is its own, without the log-in that it was sent."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


@cache
def _verifier(trust: Trust) -> SSLContext:
    return tls.verifying_context(trust)


def _origin(url: str) -> tuple[bool, str, int]:
    scheme, authority, _ = split_url(url) or ("", "", "")
    if scheme not in ("http", "https"):
        raise ValueError("the server named no web address")
    host, port = split_port(authority)
    return (
        scheme == "https",
        host.lower(),
        parse_port(port or ("443" if scheme == "https" else "80")),
    )


def for_storage(admission: Admission, remote: HostRule, *, locked: bool) -> Admission:
    """The server chooses where its objects are kept. Any public host will do, unless it is denied.

    The sandbox chooses no address and no header of such a request, and gains no rule.
    """
    judge = copy.copy(admission.judge)
    judge.widen(remote)
    if not locked:
        own = remote if remote.host in LOCALHOST else remote._replace(ports=())
        judge.widen(own, HostRule("*", (), remote.origin))
    return Admission(judge, admission.journal)


class Caller:
    """Makes requests, each on a connection of its own. `credential` is only for the log."""

    def __init__(self, admission: Admission, trust: Trust, credential: str | None = None) -> None:
        self._admission, self._trust, self._credential = admission, trust, credential

    @contextmanager
    def call(
        self, method: bytes, url: str, headers: Headers, body: Iterable[bytes] = (), size: int = 0
    ) -> Iterator[Reply]:
        """Raises Refused, Unreachable or ValueError."""
        (secure, host, port), (_, authority, path) = _origin(url), split_url(url) or ("", "", "")
        own = [(b"Host", authority.encode()), (b"User-Agent", b"git/stockade")]
        own += [(b"Content-Length", b"%d" % size)] * (method != b"GET")
        headers = Headers((*own, *headers.without(b"user-agent")))
        target = "/" * (not path.startswith("/")) + path.partition("#")[0]
        request = RequestHead(method, target.encode(), b"1.1", headers)
        used = self._credential if headers.get(b"authorization") else None
        with self._admission.connect("git", host, port, plain=not secure) as link:
            context = _verifier(self._trust) if secure else None
            try:
                reply = http.exchange(
                    link, context, request, body, seconds=_SECONDS, credential=used
                )
            except (OSError, EOFError):
                raise link.unreachable("the server gave no valid response") from None
            yield reply

    def includes(self, repository: str, login: Headers, old: str, tips: list[str]) -> bool:
        """Is the first commit among the others or their ancestors?"""
        headers = login.with_only(b"content-type", b"application/x-git-upload-pack-request")
        url, body = f"{repository}/git-upload-pack", ancestry.question(old, tips)
        with self.call(b"POST", url, headers, [body], len(body)) as (response, reply):
            if response.status != 200:
                raise ValueError(f"the server answered {response.status}")
            return ancestry.sends_nothing(reply)


class LargeFiles:
    """A client of one LFS server. `endpoint` gives its address and log-in for an operation."""

    def __init__(self, caller: Caller, endpoint: Callable[[str], lfs.Action]) -> None:
        self._caller, self._endpoint = caller, endpoint

    def _post(self, url: str, login: Headers, body: bytes) -> bytes:
        headers = login.with_only(b"accept", lfs.MEDIA_TYPE)
        headers = headers.with_only(b"content-type", lfs.MEDIA_TYPE)
        with self._caller.call(b"POST", url, headers, [body], len(body)) as (response, reply):
            answer = bodies.whole(reply, lfs.MAX_BYTES)
        if response.status // 100 != 2:
            raise Rejected(response.status, _complaint(response.status, _masked(answer, login)))
        return answer

    def locks(self, body: bytes) -> bytes:
        url, login, _ = self._endpoint("upload")
        return _masked(self._post(f"{url.rstrip('/')}/{lfs.LOCKS}", login, body), login)

    def batch(self, batch: lfs.Batch) -> dict[str, lfs.Verdict]:
        """An action at the server itself gets its log-in, as it would from git-lfs."""
        url, login, _ = self._endpoint(batch.operation)
        reply = self._post(f"{url.rstrip('/')}/{lfs.BATCH}", login, lfs.write_batch(batch))
        verdicts = lfs.read_verdicts(reply)
        for oid, (actions, error) in verdicts.items():
            if error:
                text = _masked(error[1].encode(errors="replace"), login).decode(errors="replace")
                verdicts[oid] = lfs.Verdict({}, (error[0], text))
            for name, action in actions.items():
                signed = action.headers.get(b"authorization") or "?" in action.url
                if not signed and _origin(action.url) == _origin(url):
                    actions[name] = action._replace(headers=Headers((*login, *action.headers)))
        return verdicts

    @contextmanager
    def download(self, action: lfs.Action) -> Iterator[Reply]:
        url, headers, _ = action
        for _hop in range(_REDIRECTS + 1):
            with self._caller.call(b"GET", url, headers) as (response, reply):
                if response.status == 200:
                    yield response, reply
                    return
            place = response.headers.get(b"location").decode("latin-1")
            if response.status // 100 != 3 or not place:
                break
            following = urljoin(url, place)
            if _origin(following)[0] < _origin(url)[0]:
                raise ValueError("the server leads from HTTPS to plain HTTP")
            url, headers = following, headers if _origin(following) == _origin(url) else Headers()
        raise Rejected(response.status, f"the storage answered {response.status}")

    def upload(self, each: lfs.Object, actions: dict[str, lfs.Action], file: IO[bytes]) -> None:
        url, headers, _ = actions["upload"]
        kind = headers.get(b"content-type") or b"application/octet-stream"
        call = partial(self._caller.call, b"PUT", url, headers.with_only(b"content-type", kind))
        with call(bodies.replay(file), each.size) as (response, _):
            if response.status // 100 != 2:
                raise Rejected(response.status, f"the storage answered {response.status}")
        if check := actions.get("verify"):
            self._post(check.url, check.headers, json.dumps(each._asdict()).encode())


def _masked(text: bytes, login: Headers) -> bytes:
    tokens = [value.rpartition(b" ")[2] for _, value in login]
    tokens += (half for _, value in login for half in (masking.basic(value) or b"").split(b":", 1))
    hidden = {form: b"***" for token in tokens for form in masking.forms(token)}
    return masking.Mask(hidden).whole(text) if hidden else text


def _complaint(status: int, body: bytes) -> str:
    try:
        return str(lfs.table(body)["message"])[:1000]
    except (ValueError, KeyError):
        return f"the server answered {status}"
