"""DNS messages (RFC 1035): one question in, at most one address out. No I/O."""

import struct

from stockade.typed import NamedTuple

A = 1
FOUND, FAILED, NO_SUCH_NAME = 0, 2, 3
_TTL_SECONDS = 30


class Query(NamedTuple):
    """The one question of a DNS query."""

    name: str
    type: int
    echo: bytes  # the header and the question, which a reply repeats


def parse_query(data: bytes) -> Query:
    if len(data) < 17 or data[2] & 0xF8 or data[4:6] != b"\0\1":
        raise ValueError("not a query with one question")
    labels, at = [], 12
    while size := data[at]:
        label = data[at + 1 : at + 1 + size]
        at += 1 + size
        if size > 63 or at > 12 + 254 or at + 5 > len(data):
            raise ValueError("not a plain name")
        # A dot inside a label must not read as a boundary between two.
        labels.append(label.decode("latin-1").replace(".", "\\."))
    return Query(".".join(labels), int.from_bytes(data[at + 1 : at + 3]), data[: at + 5])


def reply(query: Query, code: int, address: bytes = b"") -> bytes:
    record = b""
    if address and query.type == A:
        record = struct.pack(">HHHIH", 0xC00C, A, 1, _TTL_SECONDS, 4) + address
    flags = 0x8480 | (query.echo[2] & 1) << 8 | code
    return (
        query.echo[:2] + struct.pack(">5H", flags, 1, bool(record), 0, 0) + query.echo[12:] + record
    )
