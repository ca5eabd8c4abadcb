"""AWS Signature Version 4, on requests as plain data. botocore does the signing. No I/O.

Clients differ in how they spell a request before signing it. So the sandbox's own signature is
checked in each way, and the way that fits is used again with the real key.
"""

import calendar
import hashlib
import re
import time
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import quote, unquote, unquote_to_bytes

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.compat import HTTPHeaders
from botocore.credentials import Credentials

from stockade.gateway.inspect.bodies import Room, in_parts
from stockade.gateway.inspect.secrets import Misused
from stockade.gateway.messages import Request
from stockade.typed import Any, NamedTuple

_ALGORITHM = "AWS4-HMAC-SHA256"
_UNSIGNED, _CHUNKS = "UNSIGNED-PAYLOAD", f"STREAMING-{_ALGORITHM}-PAYLOAD"
_PAYLOADS = rf"[0-9a-f]{{64}}|{_UNSIGNED}|STREAMING-{_UNSIGNED}-TRAILER|{_CHUNKS}(-TRAILER)?"
_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9a-z]+")
_STAMP = "%Y%m%dT%H%M%SZ"
_AHEAD = 3600  # seconds. A signature for a later day would be a key for that day.
_URL_SECONDS = 300  # for which a URL that the gateway signs is good, should a server repeat it
MAX_CHUNK = 16 * 1024 * 1024
_MAX_LINE = 4096
# A route takes these off, since they are about one connection.
_FRAMING = {"expect": "100-continue", "transfer-encoding": "chunked", "connection": "keep-alive"}


class KeyPair(NamedTuple):
    """An access key."""

    id: str
    secret: str
    token: str


class Claim(NamedTuple):
    """What a request says of its own signature."""

    stamp: str
    region: str
    service: str
    headers: tuple[str, ...]
    signature: str
    expires: int | None  # seconds, for a signature in the URL


class Way(NamedTuple):
    """One way to spell a request for signing."""

    payload: str  # a hash, or a word in its place
    plain_path: bool  # as it is sent, as for S3, and not encoded once more
    plain_query: bool


def _pairs(path: str) -> list[tuple[str, str]]:
    return [pair.partition("=")[::2] for pair in path.partition("?")[2].split("&") if pair]


def _seconds(stamp: str) -> int:
    found = re.fullmatch(r"(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)Z", stamp, re.ASCII)
    if not found:
        raise Misused("its AWS signature has no X-Amz-Date")
    return calendar.timegm(tuple(map(int, found.groups())))


def claim(request: Request) -> Claim:
    """Raises ValueError for what cannot be signed again."""
    header = request.headers.get(b"authorization").decode("latin-1")
    if header:
        algorithm, _, rest = header.partition(" ")
        fields = dict(part.strip().partition("=")[::2] for part in rest.split(","))
        fields["Date"] = request.headers.get(b"x-amz-date").decode("latin-1")
    else:
        given = (pair for pair in _pairs(request.path) if pair[0].startswith("X-Amz-"))
        fields = {name.removeprefix("X-Amz-"): unquote(value) for name, value in given}
        algorithm = fields.get("Algorithm", "")
    if algorithm != _ALGORITHM:
        hint = "set the client to Signature Version 4; in boto3, Config(signature_version='s3v4')"
        raise Misused(f"only {_ALGORITHM} can be signed again", hint)
    scope = r"\w+/\d{8}/([a-z0-9-]{0,64})/([a-z0-9-]{1,64})/aws4_request"
    found = re.fullmatch(scope, fields.get("Credential", ""), re.ASCII)
    names, lasts = fields.get("SignedHeaders", "").split(";"), fields.get("Expires", "")
    whole = found and "#" not in request.path and (header or re.fullmatch(r"[0-9]{1,7}", lasts))
    # A line break in a name would let the sandbox write any request into the text that is signed.
    if not (found and whole and "host" in names and all(map(_NAME.fullmatch, names))):
        raise Misused("its AWS signature is malformed, or does not cover the host")
    stamp, expires = fields.get("Date", ""), None if header else int(lasts)
    if _seconds(stamp) > time.time() + _AHEAD:
        raise Misused("its AWS signature is dated in the future")
    if expires is not None and _seconds(stamp) + expires < time.time():
        raise Misused("its signed URL has expired")
    return Claim(stamp, found[1], found[2], tuple(names), fields.get("Signature", ""), expires)


class _Signer:
    def __init__(self, keys: KeyPair, claim: Claim, *, plain_path: bool = True) -> None:
        kind = S3SigV4Auth if plain_path else SigV4Auth
        self._auth = kind(Credentials(keys.id, keys.secret), claim.service, claim.region)
        self._claim = claim
        self.scope = f"{claim.stamp[:8]}/{claim.region}/{claim.service}/aws4_request"

    def _dated(self, **fields: Any) -> Any:
        made = AWSRequest(**fields)
        made.context["timestamp"] = self._claim.stamp
        return made

    def of_request(self, request: Request, way: Way) -> str:
        def spelled(text: str) -> str:
            plain = unquote_to_bytes(text.replace("+", " "))
            return text if way.plain_query else quote(plain, safe="")

        pairs = (pair for pair in _pairs(request.path) if pair[0] != "X-Amz-Signature")
        query = "&".join("=".join(map(spelled, pair)) for pair in pairs)
        covered = HTTPHeaders()
        for name in dict.fromkeys(self._claim.headers):
            values = [v.decode() for n, v in request.headers if n.lower() == name.encode()]
            missing = request.authority.decode() if name == "host" else _FRAMING.get(name, "")
            for value in values or [missing]:
                covered[name] = value
        self._auth.headers_to_sign = lambda _: covered
        made = self._dated(
            method=request.method,
            url=f"https://host{request.path.partition('?')[0]}?{query}",
            headers={"X-Amz-Content-SHA256": way.payload},
        )
        text = self._auth.string_to_sign(made, self._auth.canonical_request(made))
        return str(self._auth.signature(text, made))

    def of_part(self, kind: str, previous: str, *parts: bytes) -> str:
        hashes = (hashlib.sha256(part).hexdigest() for part in parts)
        lines = (f"{_ALGORITHM}-{kind}", self._claim.stamp, self.scope, previous, *hashes)
        return str(self._auth.signature("\n".join(lines), self._dated()))


def verified(
    request: Request,
    claim: Claim,
    keys: KeyPair,
    keep: Callable[[Request], Request],
    *,
    hashed: bool,
) -> tuple[Request, Way]:
    """The way in which these keys signed it. With `hashed`, the signature must cover the body.

    The body is read only if the signature needs its hash, and no header gives that.
    """

    def fitting(payload: str) -> Way | None:
        plain = claim.service.startswith("s3")
        for way in (Way(payload, p, q) for p in (plain, not plain) for q in (False, True)):
            signer = _Signer(keys, claim, plain_path=way.plain_path)
            if signer.of_request(request, way) == claim.signature:
                return way
        return None

    said = request.headers.get(b"x-amz-content-sha256").decode("latin-1")
    if said and not re.fullmatch(_PAYLOADS, said):
        raise Misused("its body is signed in a way that cannot be signed again")
    way = None if hashed else fitting(said or _UNSIGNED)
    if not way and (hashed or not said):
        request, digest = keep(request), hashlib.sha256()
        for part in request.body or ():
            digest.update(part)
        way = fitting(digest.hexdigest())
    if not way:
        raise Misused("its AWS signature is not one that the placeholders make")
    return request, way


def signed_again(request: Request, claim: Claim, way: Way, keys: KeyPair) -> tuple[Request, str]:
    """Also returns the new signature."""
    headers = request.headers.without(b"authorization", b"x-amz-security-token")
    if keys.token and claim.expires is None:
        headers = headers.with_only(b"x-amz-security-token", keys.token.encode())
    # One of these says which operation it is, so none is left for a server on the way to change.
    names = {n.decode().lower() for n, _ in headers if n.lower().startswith(b"x-amz-")}
    names |= set(claim.headers) - {*_FRAMING, "authorization", "x-amz-security-token"}
    claim = claim._replace(headers=tuple(sorted(names)))
    request = request._replace(headers=headers)
    if claim.expires is not None:
        return _signed_url(request, claim, way, keys)
    signer = _Signer(keys, claim, plain_path=way.plain_path)
    signature = signer.of_request(request, way)
    value = (
        f"{_ALGORITHM} Credential={keys.id}/{signer.scope}, "
        f"SignedHeaders={';'.join(claim.headers)}, Signature={signature}"
    )
    request = request._replace(headers=headers.with_only(b"authorization", value.encode()))
    if request.body and way.payload.startswith(_CHUNKS):
        request = request._replace(body=chunks(request.body, signer.of_part, signature))
    return request, signature


def _signed_url(request: Request, claim: Claim, way: Way, keys: KeyPair) -> tuple[Request, str]:
    claim = claim._replace(stamp=time.strftime(_STAMP, time.gmtime()))
    signer = _Signer(keys, claim, plain_path=way.plain_path)
    own = {
        "X-Amz-Credential": f"{keys.id}/{signer.scope}",
        "X-Amz-Date": claim.stamp,
        "X-Amz-Expires": str(_URL_SECONDS),
        "X-Amz-SignedHeaders": ";".join(claim.headers),
        "X-Amz-Security-Token": keys.token,
        "X-Amz-Signature": "",
    }
    path, _, query = request.path.partition("?")
    parts = [part for part in query.split("&") if part.partition("=")[0] not in own]
    parts += (f"{name}={quote(value, safe='')}" for name, value in own.items() if value)
    request = request._replace(path=f"{path}?{'&'.join(parts)}")
    signature = signer.of_request(request, way)
    return request._replace(path=f"{request.path}&X-Amz-Signature={signature}"), signature


def chunks(body: Iterable[bytes], sign: Callable[..., str], signature: str) -> Iterator[bytes]:
    """An upload in which each chunk has a signature, chained to the last. Its length is kept."""
    with Room() as room:
        yield from _chunks(iter(body), sign, signature, room)


def _chunks(
    parts: Iterator[bytes], sign: Callable[..., str], signature: str, room: Room
) -> Iterator[bytes]:
    held = bytearray()

    def fill(size: int) -> None:
        while len(held) < size and (part := next(parts, None)) is not None:
            held.extend(part)
            room.hold(len(held))

    size = -1
    while size != 0:
        fill(len("0;chunk-signature=\r\n") + 64 + 8)
        line = re.match(rb"([0-9a-fA-F]{1,8});chunk-signature=[0-9a-f]{64}\r\n", bytes(held[:99]))
        if not line or (size := int(line[1], 16)) > MAX_CHUNK:
            raise ValueError(f"a signed chunk is malformed, or over {MAX_CHUNK >> 20} MiB")
        fill(end := line.end() + size + 2 * bool(size))
        data = bytes(held[line.end() : line.end() + size])
        if held[line.end() + size : end] != b"\r\n" * bool(size) or len(data) < size:
            raise ValueError("a signed chunk is cut short")
        signature = sign("PAYLOAD", signature, b"", data)
        head = b"%s;chunk-signature=%s\r\n" % (line[1], signature.encode())
        yield from in_parts(head + held[line.end() : end])
        del held[:end], data
    fill(_MAX_LINE + 1)
    if len(held) > _MAX_LINE:
        raise ValueError("a signed upload goes on after its last chunk")
    before, mark, after = bytes(held).partition(b"x-amz-trailer-signature:")
    if mark:
        if not re.match(rb"[0-9a-f]{64}", after):
            raise ValueError("a signed upload has a malformed trailer")
        lines = b"".join(line + b"\n" for line in before.split())
        after = sign("TRAILER", signature, lines).encode() + after[64:]
    yield before + mark + after
