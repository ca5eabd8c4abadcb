"""The certificate authorities that the gateway and the programs inside believe."""

import binascii
import hashlib
import os
import re
import stat
import struct
from collections.abc import Callable, Iterator

from stockade.errors import StockadeError
from stockade.fs.files import read_regular
from stockade.fs.links import resolve
from stockade.host.certificates import Trust
from stockade.host.untrusted import Untrusted
from stockade.plan.access import Access, Rules
from stockade.plan.model import Mount, Type
from stockade.policy.model import Origin, Policy

ORIGIN = Origin("the certificate authorities in use")
_BUNDLE, _EXTRA = "/run/stockade/ca-bundle.pem", "/run/stockade/ca-extra.pem"
_BUNDLE_VARIABLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"),
    *("AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "NIX_SSL_CERT_FILE", "HTTPLIB2_CA_CERTS", "DENO_CERT"),
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
)
VARIABLES = dict.fromkeys(_BUNDLE_VARIABLES, _BUNDLE) | {"NODE_EXTRA_CA_CERTS": _EXTRA}
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_JAVA_STORES = ("/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts")
_MAX_BYTES = 4 * 1024 * 1024
_BEGIN, _END = b"-----BEGIN CERTIFICATE-----", b"-----END CERTIFICATE-----"
_JKS = b"\xfe\xed\xfe\xed\0\0\0\2"


def certificates(text: bytes) -> list[bytes]:
    """Those of a PEM file and nothing else of it, since a key may lie beside them."""
    return [binascii.a2b_base64(part.partition(_END)[0]) for part in text.split(_BEGIN)[1:]]


def _read(path: str | None) -> list[bytes]:
    return certificates(read_regular(path, _MAX_BYTES)) if path else []


def gather(
    policy: Policy, rules: Rules, untrusted: Untrusted, warn: Callable[[str], None]
) -> Trust:
    bundles = [found.path for found in map(resolve, _SYSTEM_BUNDLES) if stat.S_ISREG(found.mode)]
    extra = []
    for path, origin in policy.gateway.ca:
        try:
            extra += (found := _read(untrusted.follow(path, origin).path))
        except (OSError, ValueError) as error:
            why = error.strerror if isinstance(error, OSError) else "it is damaged"
            hint = "name a PEM file of certificates"
            raise StockadeError(f"cannot read {path}: {why}", where=origin, hint=hint) from None
        if not found:
            hint = "for a DER file, convert it: openssl x509 -inform der -in FILE -out FILE.pem"
            raise StockadeError(f"{path} holds no PEM certificate", where=origin, hint=hint)
    lock = policy.managed.locks.get("network.ca")
    for path, name in dict(_settings(untrusted, warn)).items():
        if lock and path not in bundles:
            warn(f"{name} is left out, as {lock} locks network.ca")
            continue
        try:
            extra += _read(path) if path not in bundles else ()
        except (OSError, ValueError):
            warn(f"{name} names {path}, which cannot be read as certificates")
    system = bundles[0] if bundles else None
    if not extra and not policy.inspects:
        return Trust(system, (), (), ())
    known = set(_read(system)) if extra else ()

    def shown(paths: list[str]) -> tuple[str, ...]:
        files = (found.path for found in map(resolve, paths) if stat.S_ISREG(found.mode))
        return tuple({path: 0 for path in files if rules.verdict(path).access is Access.READ})

    new = tuple(certificate for certificate in dict.fromkeys(extra) if certificate not in known)
    return Trust(system, new, shown(bundles), shown([*_JAVA_STORES, *_jdk_stores(untrusted)]))


def _settings(untrusted: Untrusted, warn: Callable[[str], None]) -> Iterator[tuple[str, str]]:
    """The files that the launcher's own variables name, each with its variable."""
    named = {os.environ.get(name, ""): name for name in reversed(VARIABLES)}
    for folder in os.environ.get("SSL_CERT_DIR", "").split(":"):
        if os.path.isdir(folder) and os.path.realpath(folder) != "/etc/ssl/certs":
            hashed = (name for name in os.listdir(folder) if re.fullmatch(r"\w{8}\.\d", name))
            named |= {f"{folder}/{name}": "SSL_CERT_DIR" for name in hashed}
    for path, name in named.items():
        if path and (found := resolve(os.path.abspath(path))).exists:
            if untrusted.holds(found.path) or untrusted.planted(found):
                warn(f"{name} is left out: a sandbox could write {path}; list it under network.ca")
            else:
                yield found.path, name


def _jdk_stores(untrusted: Untrusted) -> Iterator[str]:
    java = untrusted.program("java")
    for home in (os.environ.get("JAVA_HOME"), java and os.path.dirname(os.path.dirname(java))):
        if home and os.path.isabs(home):
            yield from (f"{home}/lib/security/cacerts", f"{home}/jre/lib/security/cacerts")


def pem(certificates: list[bytes] | tuple[bytes, ...]) -> bytes:
    lines = []
    for der in certificates:
        body = (binascii.b2a_base64(der[at : at + 48]) for at in range(0, len(der), 48))
        lines += [_BEGIN + b"\n", *body, _END + b"\n"]
    return b"".join(lines)


def files(trust: Trust) -> list[Mount]:
    system = read_regular(trust.system, _MAX_BYTES) if trust.system else b""
    extra = pem(trust.extra)
    contents = {_EXTRA: extra} | dict.fromkeys((_BUNDLE, *trust.covered), system + b"\n" + extra)
    for path in trust.java:
        contents[path] = _java_store(read_regular(path, _MAX_BYTES), system, trust.extra)
    return [Mount(Type.FILE, path, ORIGIN, folder=False, content=c) for path, c in contents.items()]


def _java_store(old: bytes, system: bytes, extra: tuple[bytes, ...]) -> bytes:
    """A JKS file, which every Java reads. A variable would make each JVM print a line."""
    if old.startswith(_JKS):
        count, entries, added = int.from_bytes(old[8:12]), old[12:-20], [*extra]
    else:
        count, entries, added = 0, b"", [*certificates(system), *extra]
    for number, der in enumerate(added):
        alias = b"stockade-%06d" % number
        entries += struct.pack(">IH15sQH5sI", 2, 15, alias, 0, 5, b"X.509", len(der)) + der
    store = _JKS + (count + len(added)).to_bytes(4) + entries
    keyed = "changeit".encode("utf-16-be") + b"Mighty Aphrodite"  # the format's fixed checksum key
    return store + hashlib.sha1(keyed + store, usedforsecurity=False).digest()
