"""The certificate authorities that this machine and its user believe."""

import binascii
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping

from stockade.errors import StockadeError
from stockade.fs.files import read_regular
from stockade.fs.links import resolve
from stockade.host.untrusted import Untrusted
from stockade.policy.model import Policy
from stockade.typed import NamedTuple

BUNDLE_VARIABLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"),
    *("AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "NIX_SSL_CERT_FILE", "HTTPLIB2_CA_CERTS", "DENO_CERT"),
    *("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "HEX_CACERTS_PATH"),
)
SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/var/lib/ca-certificates/ca-bundle.pem",
    "/etc/ssl/certs/ca-bundle.crt",
    "/etc/pki/tls/cacert.pem",
    "/etc/ssl/cert.pem",
)
JAVA_STORES = (
    *("/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"),
    *("/etc/pki/ca-trust/extracted/java/cacerts", "/var/lib/ca-certificates/java-cacerts"),
)
NODE = "NODE_EXTRA_CA_CERTS"
_JAVA_OPTIONS = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "JAVA_OPTS", "MAVEN_OPTS", "GRADLE_OPTS")
MAX_BYTES = 4 * 1024 * 1024
_BEGIN, _END = b"-----BEGIN CERTIFICATE-----", b"-----END CERTIFICATE-----"


class Trust(NamedTuple):
    """What the gateway and the programs inside verify servers against."""

    system: str | None  # the machine's bundle
    extra: tuple[bytes, ...]  # certificates beyond it, in DER
    named: tuple[str, ...] = ()  # the launcher's variables that name some of the bundle's own


def parse(text: bytes) -> list[bytes]:
    """Those of a PEM file and nothing else of it, since a key may lie beside them."""
    return [binascii.a2b_base64(part.partition(_END)[0]) for part in text.split(_BEGIN)[1:]]


def in_java_store(store: bytes) -> list[bytes]:
    """JKS, and PKCS #12 with no password, hold each as it is: two sequences, then a version."""
    starts = re.finditer(rb"(?s)\x30\x82(..)\x30\x82..\xa0\x03\x02\x01", store)
    return [store[at.start() : at.start() + 4 + int.from_bytes(at[1])] for at in starts]


def read(path: str | None, password: str = "changeit") -> list[bytes]:
    """A PEM file's, or a Java store's."""
    text = read_regular(path, MAX_BYTES) if path else b""
    if text.startswith(b"\xfe\xed\xfe\xed"):
        return in_java_store(text)
    if not re.match(rb"(?s)\x30(\x82..|\x83...)\x02\x01\x03", text):
        return parse(text)
    if found := in_java_store(text):
        return found
    from cryptography.hazmat.primitives.serialization import Encoding, pkcs12

    others = pkcs12.load_key_and_certificates(text, password.encode())[2]
    return [each.public_bytes(Encoding.DER) for each in others]


def gather(
    policy: Policy, untrusted: Untrusted, environ: Mapping[str, str], warn: Callable[[str], None]
) -> Trust:
    bundles = [found.path for found in map(resolve, SYSTEM_BUNDLES) if stat.S_ISREG(found.mode)]
    extra = []
    for path, origin in policy.gateway.ca:
        try:
            extra += (found := read(untrusted.follow(path, origin).path))
        except (OSError, ValueError) as error:
            why = error.strerror if isinstance(error, OSError) else "it is damaged"
            hint = "name a PEM file of certificates"
            raise StockadeError(f"cannot read {path}: {why}", where=origin, hint=hint) from None
        if not found:
            hint = "for a DER file, convert it: openssl x509 -inform der -in FILE -out FILE.pem"
            raise StockadeError(f"{path} holds no PEM certificate", where=origin, hint=hint)
    lock = policy.managed.locks.get("network.ca")
    files: dict[str, list[str]] = {}
    for path, name in _settings(untrusted, environ, warn):
        files.setdefault(path, []).append(name)
    system = bundles[0] if bundles else None
    known = set(read(system)) if extra or files.keys() - set(bundles) else set()
    named = [name for path in bundles for name in files.pop(path, ())]
    for path, names in files.items():
        if lock:
            warn(f"{names[0]} is left out, as {lock} locks network.ca")
            continue
        password = re.search(r"trustStorePassword=(\S+)", environ.get(names[0], ""))
        try:
            extra += (found := read(path, password[1] if password else "changeit"))
            named += names if known.intersection(found) else ()
        except (OSError, ValueError):
            warn(f"{names[0]} names {path}, which cannot be read as certificates")
    added = tuple(each for each in dict.fromkeys(extra) if each not in known)
    return Trust(system, added, tuple(name for name in (NODE, *BUNDLE_VARIABLES) if name in named))


def _settings(
    untrusted: Untrusted, environ: Mapping[str, str], warn: Callable[[str], None]
) -> Iterator[tuple[str, str]]:
    """The files that the launcher's own variables name, each with its variable."""
    named = [(environ.get(name, ""), name) for name in (*BUNDLE_VARIABLES, NODE)]
    for folder in environ.get("SSL_CERT_DIR", "").split(":"):
        if os.path.isdir(folder) and os.path.realpath(folder) != "/etc/ssl/certs":
            hashed = (name for name in os.listdir(folder) if re.fullmatch(r"\w{8}\.\d", name))
            named += ((f"{folder}/{name}", "SSL_CERT_DIR") for name in hashed)
    for name in filter(environ.get, _JAVA_OPTIONS):
        stores = re.findall(r"-Djavax\.net\.ssl\.trustStore=[\"']?([^\s\"']+)", environ[name])
        named += ((path, name) for path in stores)
    for path, name in named:
        if path and (found := resolve(os.path.abspath(path))).exists:
            if untrusted.holds(found.path) or untrusted.planted(found):
                warn(f"{name} is left out: a sandbox could write {path}; list it under network.ca")
            else:
                yield found.path, name


def java_stores(untrusted: Untrusted, environ: Mapping[str, str]) -> Iterator[str]:
    yield from JAVA_STORES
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
