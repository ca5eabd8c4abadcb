"""Real values into request headers, and out of replies. No I/O."""

import binascii
import re
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from urllib.parse import quote_from_bytes, quote_plus

from stockade.gateway import SHORTEST_SECRET
from stockade.gateway.messages import Headers
from stockade.linux.memmem import contains
from stockade.policy.urlpaths import unquote

_CARRIER = re.compile(
    rb"authorization|(.*[-_])?(api[-_]?key|key|token|auth|secret|password)|.*-auth-.*",
    re.IGNORECASE,
)
_NO_CARRIER = (b"sec-websocket-key", b"idempotency-key", b"x-idempotency-key")
_PARAMETER = re.compile(
    r"(api[-_]?)?key|(access|auth|private|oauth)?[-_]?token|x-amz-credential|awsaccesskeyid",
    re.IGNORECASE,
)
_HELD_FROM = 4
_LONG = 16384


def base64(data: bytes) -> bytes:
    return binascii.b2a_base64(data, newline=False)


def basic(value: bytes) -> bytes | None:
    """The `user:password` of Basic authentication."""
    scheme, _, token = value.partition(b" ")
    with suppress(binascii.Error):
        if scheme.lower() == b"basic":
            return binascii.a2b_base64(token.strip(), strict_mode=True)
    return None


def carries(headers: Headers, placeholder: bytes) -> bool:
    return any(placeholder in value or placeholder in (basic(value) or b"") for _, value in headers)


def put_in(headers: Headers, placeholder: bytes, real: bytes) -> Headers:
    def swapped(value: bytes) -> bytes:
        if (login := basic(value)) and placeholder in login:
            return b"Basic " + base64(login.replace(placeholder, real))
        return value.replace(placeholder, real)

    return Headers((name, v if name.lower() == b"host" else swapped(v)) for name, v in headers)


def in_query(target: str, names: Container[str], placeholder: str, text: str) -> str:
    """With the text as the value of each of those parameters that holds just the placeholder."""
    if not names:
        return target
    path, mark, query = target.partition("?")
    parts = []
    for name, equals, value in (part.partition("=") for part in query.split("&")):
        ours = unquote(name).decode("latin-1") in names and unquote(value) == placeholder.encode()
        parts.append(name + equals + (text if ours else value))
    return path + mark + "&".join(parts)


def other_credential(
    headers: Headers, target: str, placeholders: Iterable[bytes], parameters: Container[str] = ()
) -> str | None:
    """Where a request carries a credential that is none of these. `parameters` carry one too."""
    own = {b"", *placeholders}
    for name, value in headers:
        if name.lower() == b"sec-websocket-protocol" and re.search(rb"(?i)key|token|bearer", value):
            return "the header Sec-WebSocket-Protocol"
        if not _CARRIER.fullmatch(name) or name.lower() in _NO_CARRIER:
            continue
        if login := basic(value):
            # Either half may be the key, so the other must not look like one.
            halves = set(login.split(b":", 1))
            ours = halves & own - {b""} and not re.search(rb"\w{20}", b":".join(halves - own))
        else:
            ours = re.sub(rb"^[A-Za-z-]{1,12} +", b"", value) in own
        if not ours:
            return f"the header {name.decode()[:64]}"
    for parameter in re.split("[&;]", target.partition("?")[2]):
        key, _, text = parameter.partition("=")
        key = unquote(key).decode("latin-1")
        if (key in parameters or _PARAMETER.fullmatch(key)) and unquote(text) not in own:
            return "its query"
    return None


def forms(real: bytes) -> Iterator[bytes]:
    """How a server may repeat a value. In Basic authentication it has one of three alignments."""
    if len(real) >= SHORTEST_SECRET:
        yield from (real, real.replace(b"/", b"\\/"), quote_from_bytes(real, "").encode())
        for skip in range(3):
            yield base64(real[skip : len(real) - (len(real) - skip) % 3])
        yield from (quote_from_bytes(real).encode(), quote_plus(real).encode())


class Mask:
    """Replaces text in a stream by text as long, so lengths and frames stay true."""

    def __init__(self, replacements: dict[bytes, bytes]) -> None:
        self._pairs = [
            (old, new if len(new) == len(old) else b"*" * len(old))
            for old, new in sorted(replacements.items(), key=lambda pair: -len(pair[0]))
        ]
        self._passed = self._held = b""

    def whole(self, data: bytes) -> bytes:
        for old, new in self._pairs:
            data = data.replace(old, new)
        return data

    def _is_plain(self, data: bytes) -> bool:
        """Most pieces of a download are, and then need not be copied."""
        if self._held or len(data) < _LONG:
            return False
        return not any(
            len(data) < len(old)  # it could be the middle of one
            or contains(data, old)
            or old in self._passed + data[: len(old)]
            or old[:_HELD_FROM] in data[-len(old) :]
            for old, _ in self._pairs
        )

    def feed(self, data: bytes) -> bytes:
        """Give b"" at the end. Only an ending that looks like a value's start is delayed.

        A message that happens to end in a value's first letter must not wait for the next one,
        so up to three letters pass, and are remembered to recognise the rest by.
        """
        if self._is_plain(data):
            self._passed = data[-_HELD_FROM + 1 :]
            return data
        text, start = self.whole(self._passed + self._held + data), len(self._passed)
        end = len(text)
        for old, _ in self._pairs if data else ():
            at = text.find(old[:_HELD_FROM], max(0, len(text) - len(old)))
            while at >= 0 and not old.startswith(text[at:]):
                at = text.find(old[:_HELD_FROM], at + 1)
            end = end if at < 0 else min(end, max(at, start))
        self._passed, self._held = text[max(0, end - _HELD_FROM + 1) : end], text[end:]
        return text[start:end]

    def stream(self, parts: Iterable[bytes]) -> Iterator[bytes]:
        yield from map(self.feed, filter(None, parts))
        yield self.feed(b"")
