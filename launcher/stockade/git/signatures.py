"""What may be signed for a sandbox: a commit or a tag (gitformat-signature(5)). No I/O."""

import hashlib
import re

MAX_BYTES = 4 * 1024 * 1024
_ID = rb"(?:[0-9a-f]{64}|[0-9a-f]{40})"
_PERSON = rb"[^<>\n]*+<[^<>\n]*+> -?[0-9]{1,20} [+-][0-9]{4,}\n"
# Git adds `encoding` and `mergetag`, and keeps other tools' headers when it amends a commit.
_OTHERS = rb"(?:(?!gpgsig)[a-z][a-z0-9-]*+ [^\n]*+\n(?: [^\n]*+\n)*+)*+"
_FORMS = {
    "commit": re.compile(
        rb"tree (%s)\n(?:parent %s\n)*+author %scommitter %s%s\n"
        % (_ID, _ID, _PERSON, _PERSON, _OTHERS)
    ),
    "tag": re.compile(
        rb"object (%s)\ntype (?:commit|tag|tree|blob)\ntag [^\0- \x7f]++\ntagger %s\n"
        % (_ID, _PERSON)
    ),
}


def _head(payload: bytes) -> tuple[str, re.Match[bytes]]:
    for kind, form in _FORMS.items():
        if b"\0" not in payload and (found := form.match(payload)):
            return kind, found
    raise ValueError("only a commit or a tag is signed")


def kind_of(payload: bytes) -> str:
    """`commit` or `tag`. Anything else, such as a push certificate, is a ValueError."""
    return _head(payload)[0]


def signed_id(payload: bytes, signature: bytes) -> str:
    """The id that the object has once git has put the signature in."""
    kind, head = _head(payload)
    short, signature = len(head[1]) == 40, signature.replace(b"\r", b"")
    if kind == "tag":
        data = payload + signature
    else:
        header = b"gpgsig" if short else b"gpgsig-sha256"
        header += b"".join(b" " + line for line in signature.splitlines(True))
        data = payload[: head.end() - 1] + header + payload[head.end() - 1 :]
    digest = hashlib.sha1 if short else hashlib.sha256
    return digest(b"%s %d\0%s" % (kind.encode(), len(data), data)).hexdigest()
