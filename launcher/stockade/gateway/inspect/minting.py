"""Recognises a request for new AWS credentials, which would arrive in the sandbox as they are.

A service takes an operation's name in several ways, so every way is read, and read loosely.
"""

import posixpath
import re
from collections.abc import Iterator

from stockade.gateway.inspect import bodies
from stockade.gateway.inspect.secrets import Misused
from stockade.gateway.messages import Request
from stockade.policy import urlpaths
from stockade.policy.aws import MINTING

_NAMED_IN_BODY = ("sts", "iam")
_MAX_BODY = 4 * 1024 * 1024


def check(request: Request, service: str, revealed: tuple[str, ...]) -> tuple[Request, bool]:
    """Raises Misused. Also returns whether the body was read, and so must be signed."""
    if service not in MINTING:
        return request, False
    form = b"form" in request.headers.get(b"content-type").lower() and service[:2] != "s3"
    body = b""
    if read := form or service in _NAMED_IN_BODY:
        if request.headers.get(b"content-encoding"):
            raise Misused("its body is compressed, so its AWS operation cannot be told")
        body = bodies.whole(request.body or (), _MAX_BODY)
        request = request._replace(body=request.body and [body])
    for name in operations(request, service, body):
        if (full := f"{service}:{name}") not in revealed:
            hint = f'to let them in, add reveal: ["{full}"] to the credential'
            raise Misused(
                f"{full} would bring real credentials into the sandbox", hint, widens=True
            )
    return request, read


def _loose(text: str) -> str:
    for _ in range(3):
        text = urlpaths.unquote(text).decode("ascii", "replace")
    return text.replace("\0", "").lower()


def operations(request: Request, service: str, body: bytes) -> Iterator[str]:
    path, _, query = request.path.partition("?")
    paths = [
        posixpath.normpath("/" + re.sub(r";[^/]*", "", text).replace("\\", "/").lstrip("/"))
        # An encoded slash may be a letter of its segment, or may end it.
        for text in (_loose(path), _loose(re.sub("(?i)%2f", "_", path)))
    ]
    query = _loose(query)
    named = set(re.findall(r"\w+", request.headers.get(b"x-amz-target").decode("latin-1").lower()))
    parameters = f"{query}&{_loose(body.decode('latin-1'))}"
    named.update(re.findall(r"\b(?:action|operation)\b(?=\W++(\w+))", parameters))
    if service[:2] != "s3":  # there a path ends in whatever an object is called
        named.update(each.rpartition("/")[2] for each in paths)
    for name, route in MINTING[service].items():
        method, _, place = route.lower().partition(" ")
        if place.startswith("?"):
            there = bool(re.search(rf"(^|[&;]){place[1:]}([=&;]|$)", query))
        else:
            there = any(urlpaths.matches([place], each) for each in paths)
        if name.lower() in named or (there and method == request.method.lower()):
            yield name
