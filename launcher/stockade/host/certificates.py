"""The certificate authorities that this machine and its user believe."""

import binascii
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from stockade.errors import StockadeError
from stockade.fs.files import read_regular
from stockade.fs.links import resolve
from stockade.host.untrusted import Untrusted
from stockade.policy.model import Policy

BUNDLE_VARIABLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"),
    *("AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "NIX_SSL_CERT_FILE", "HTTPLIB2_CA_CERTS", "DENO_CERT"),
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
)
SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_JAVA_STORES = ("/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts")
MAX_BYTES = 4 * 1024 * 1024
_BEGIN, _END = b"-----BEGIN CERTIFICATE-----", b"-----END CERTIFICATE-----"


class Trust(NamedTuple):
    """What the gateway and the programs inside verify servers against."""

    system: str | None  # the machine's bundle
    extra: tuple[bytes, ...]  # certificates beyond it, in DER


def parse(text: bytes) -> list[bytes]:
    """Those of a PEM file and nothing else of it, since a key may lie beside them."""
    return [binascii.a2b_base64(part.partition(_END)[0]) for part in text.split(_BEGIN)[1:]]


def _read(path: str | None) -> list[bytes]:
    return parse(read_regular(path, MAX_BYTES)) if path else []


def gather(
    policy: Policy, untrusted: Untrusted, environ: Mapping[str, str], warn: Callable[[str], None]
) -> Trust:
    bundles = [found.path for found in map(resolve, SYSTEM_BUNDLES) if stat.S_ISREG(found.mode)]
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
    for path, name in dict(_settings(untrusted, environ, warn)).items():
        if lock and path not in bundles:
            warn(f"{name} is left out, as {lock} locks network.ca")
            continue
        try:
            extra += _read(path) if path not in bundles else ()
        except (OSError, ValueError):
            warn(f"{name} names {path}, which cannot be read as certificates")
    system = bundles[0] if bundles else None
    known = set(_read(system)) if extra else ()
    return Trust(system, tuple(each for each in dict.fromkeys(extra) if each not in known))


def _settings(
    untrusted: Untrusted, environ: Mapping[str, str], warn: Callable[[str], None]
) -> Iterator[tuple[str, str]]:
    """The files that the launcher's own variables name, each with its variable."""
    named = {
        environ.get(name, ""): name for name in ("NODE_EXTRA_CA_CERTS", *reversed(BUNDLE_VARIABLES))
    }
    for folder in environ.get("SSL_CERT_DIR", "").split(":"):
        if os.path.isdir(folder) and os.path.realpath(folder) != "/etc/ssl/certs":
            hashed = (name for name in os.listdir(folder) if re.fullmatch(r"\w{8}\.\d", name))
            named |= {f"{folder}/{name}": "SSL_CERT_DIR" for name in hashed}
    for path, name in named.items():
        if path and (found := resolve(os.path.abspath(path))).exists:
            if untrusted.holds(found.path) or untrusted.planted(found):
                warn(f"{name} is left out: a sandbox could write {path}; list it under network.ca")
            else:
                yield found.path, name


def java_stores(untrusted: Untrusted, environ: Mapping[str, str]) -> Iterator[str]:
    yield from _JAVA_STORES
    java = untrusted.program("java")
    for home in (environ.get("JAVA_HOME"), java and os.path.dirname(os.path.dirname(java))):
        if home and os.path.isabs(home):
            yield from (f"{home}/lib/security/cacerts", f"{home}/jre/lib/security/cacerts")


def pem(certificates: Iterable[bytes]) -> bytes:
    lines = []
    for der in certificates:
        body = (binascii.b2a_base64(der[at : at + 48]) for at in range(0, len(der), 48))
        lines += [_BEGIN + b"\n", *body, _END + b"\n"]
    return b"".join(lines)
