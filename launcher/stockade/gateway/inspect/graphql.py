"""The kinds of operation in a GraphQL request over HTTP. No I/O.

Whatever a server could read as another document than this does is a ValueError.
"""

import json
import re
from collections.abc import Container, Iterator
from urllib.parse import parse_qsl

from graphql import GraphQLError, OperationDefinitionNode, parse

from stockade.gateway import shallow
from stockade.gateway.messages import Request
from stockade.typed import Any

MAX_BYTES = 4 * 1024 * 1024
_MAX_TOKENS = 50_000  # of one document
_MAX_DOCUMENTS = 256 * 1024  # characters, in all of a request's
_FIELDS = {"query", "variables", "operationName", "extensions"}
_KIND = re.compile(rb'(?i)application/(json|graphql|graphql\+json)(\s*;\s*charset="?utf-?8"?)?\s*')
# Servers differ on which of these end a comment.
_ODD = re.compile("\r(?!\n)|[\0-\b\v\f\x0e-\x1f\x85\u2028\u2029]")


def operations(request: Request, body: bytes, ignored: Container[str] = ()) -> set[str]:
    """Of every operation in it, whichever is named to run. `ignored` are parameters of the URL."""
    try:
        documents = list(_documents(request, body, ignored))
        if sum(map(len, documents)) > _MAX_DOCUMENTS:
            raise ValueError(f"it has more than {_MAX_DOCUMENTS // 1024} KiB of GraphQL")
        return {kind for document in documents for kind in _kinds(document)}
    except (UnicodeError, json.JSONDecodeError, GraphQLError, RecursionError):
        raise ValueError("it is not valid GraphQL") from None


def _documents(request: Request, body: bytes, ignored: Container[str]) -> Iterator[str]:
    query = request.path.partition("?")[2]
    if request.method not in ("GET", "POST") or request.websocket or ";" in query:
        raise ValueError("it is not a plain GET or POST of GraphQL")
    pairs = parse_qsl(query, keep_blank_values=True, errors="strict", max_num_fields=64)
    in_url = _once([pair for pair in pairs if pair[0] not in ignored])
    if "extensions" in in_url:
        in_url["extensions"] = shallow.loads(in_url["extensions"])
    if request.method == "GET" and not body:
        yield from [_document(in_url)] if in_url else []
        return
    kind = _KIND.fullmatch(request.headers.get(b"content-type"))
    if not kind or request.headers.get(b"content-encoding") or request.method == "GET":
        raise ValueError("its body is not plain JSON or GraphQL")
    yield _document({"query": ""} | in_url)  # some servers prefer the URL's to the body's
    if kind[1].lower() == b"graphql":
        yield _document({"query": body.decode()})
    else:
        data = shallow.loads(body.decode(), object_pairs_hook=_once)
        yield from map(_document, data if isinstance(data, list) else [data])


def _once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("it gives a field twice")
    return found


def _document(fields: object) -> str:
    """Any other field could name a document that the server keeps."""
    if not isinstance(fields, dict) or not isinstance(text := fields.get("query"), str):
        raise ValueError("it has no GraphQL document")
    extensions = fields.get("extensions") or {}
    names = " ".join(extensions) if isinstance(extensions, dict) else "persist"
    if fields.keys() - _FIELDS or re.search("(?i)persist|doc|operation_?id", names):
        raise ValueError("it has a field that could name a stored GraphQL document")
    return text


def _kinds(document: str) -> Iterator[str]:
    if _ODD.search(document):
        raise ValueError("its GraphQL has a control character")
    if document:
        for each in parse(document, no_location=True, max_tokens=_MAX_TOKENS).definitions:
            if isinstance(each, OperationDefinitionNode):
                yield each.operation.value
