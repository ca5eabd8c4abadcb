"""The messages of Git LFS's batch API, in both directions. What is passed on is written anew."""

import json
import re

from stockade.gateway import shallow
from stockade.gateway.messages import Headers
from stockade.typed import Any, NamedTuple

MEDIA_TYPE = b"application/vnd.git-lfs+json"
BATCH, LOCKS = "objects/batch", "locks/verify"
MAX_BYTES = 4 * 1024 * 1024
_MAX_OBJECTS = 1000
_NOT_FORWARDED = (b"host", b"content-length", b"transfer-encoding", b"connection", b"expect")


class Object(NamedTuple):
    """A large file, as its pointer names it."""

    oid: str
    size: int


class Batch(NamedTuple):
    """What a client wants to do."""

    operation: str  # download or upload
    objects: list[Object]
    ref: str


class Action(NamedTuple):
    """Where a server sends its client. Both the address and the headers may hold a secret."""

    url: str
    headers: Headers
    expiry: dict[str, Any]


class Verdict(NamedTuple):
    """A server's answer about one object. With no error and no action, it has the object."""

    actions: dict[str, Action]
    error: tuple[int, str] | None = None


def table(body: bytes) -> dict[str, Any]:
    try:
        return _table(shallow.loads(body))
    except (ValueError, RecursionError):
        raise ValueError("not a message of Git LFS") from None


def _table(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError("not a message of Git LFS")
    return value


def _list(value: Any) -> list[dict[str, Any]]:
    if not isinstance(value, list) or len(value) > _MAX_OBJECTS:
        raise ValueError(f"a batch is a list of up to {_MAX_OBJECTS} objects")
    return list(map(_table, value))


def _text(value: Any, form: str, what: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(form, value):
        raise ValueError(f"{what} is malformed")
    return value


def _ref(fields: dict[str, Any]) -> str:
    return _text(_table(fields.get("ref") or {}).get("name", ""), r"[^\0- ]{0,1024}", "a ref")


def _object(fields: dict[str, Any]) -> Object:
    if type(size := fields.get("size")) is not int or not 0 <= size < 2**63:
        raise ValueError("an object's size is malformed")
    return Object(_text(fields.get("oid"), r"[0-9a-f]{64}", "an object's id"), size)


def read_batch(body: bytes) -> Batch:
    fields = table(body)
    operation = _text(fields.get("operation"), "download|upload", "the operation")
    _text(fields.get("hash_algo", "sha256"), "sha256", "the hash's name")
    return Batch(operation, list(map(_object, _list(fields.get("objects")))), _ref(fields))


def write_batch(batch: Batch) -> bytes:
    fields = {"operation": batch.operation, "transfers": ["basic"], "hash_algo": "sha256"}
    ref = {"ref": {"name": batch.ref}} if batch.ref else {}
    return json.dumps({**fields, **ref, "objects": [o._asdict() for o in batch.objects]}).encode()


def restated_locks(body: bytes) -> bytes:
    """The question which files others have locked."""
    fields = table(body)
    cursor = _text(fields.get("cursor", ""), r"[ -~]{0,1024}", "the cursor")
    kept = {"cursor": cursor, "ref": _ref(fields) and {"name": _ref(fields)}}
    return json.dumps({key: value for key, value in kept.items() if value}).encode()


def read_action(value: Any) -> Action:
    """git-lfs-authenticate answers in the same form."""
    fields = _table(value)
    url = _text(fields.get("href"), r"https?://[!-~]+", "an address")
    headers = Headers(
        (_text(n, r"(?a)[\w-]+", "a header").encode(), _text(v, "[ -~]*", "a header").encode())
        for n, v in _table(fields.get("header") or {}).items()
    )
    expiry: dict[str, Any] = {}
    if type(seconds := fields.get("expires_in")) is int:
        expiry["expires_in"] = seconds
    if re.fullmatch(r"[\dTZ:.+-]{20,40}", str(time := fields.get("expires_at")), re.ASCII):
        expiry["expires_at"] = time
    return Action(url, headers.without(*_NOT_FORWARDED), expiry)


def read_verdicts(body: bytes) -> dict[str, Verdict]:
    """By the objects' ids."""
    fields, verdicts = table(body), {}
    _text(fields.get("transfer") or "basic", "basic", "the kind of transfer")
    for each in _list(fields.get("objects")):
        oid = _text(each.get("oid"), r"[0-9a-f]{64}", "an object's id")
        if error := _table(each.get("error") or {}):
            code = error.get("code")
            text = str(error.get("message"))[:1000]
            verdicts[oid] = Verdict({}, (code if type(code) is int else 500, text))
        else:
            actions = _table(each.get("actions") or {}).items()
            verdicts[oid] = Verdict({name: read_action(action) for name, action in actions})
    return verdicts
