"""The files through which programs inside believe the extra certificate authorities."""

import stat
import struct
from collections.abc import Iterable

from stockade import hashing
from stockade.fs.files import read_regular
from stockade.fs.links import resolve
from stockade.host import certificates
from stockade.host.certificates import MAX_BYTES, Trust
from stockade.plan.access import Access
from stockade.plan.model import Mount, Stores, Type
from stockade.plan.rules import Resolver
from stockade.policy.model import Kind, Origin

ORIGIN = Origin("the certificate authorities in use")
_BUNDLE, _EXTRA = "/run/stockade/ca-bundle.pem", "/run/stockade/ca-extra.pem"
VARIABLES = dict.fromkeys(certificates.BUNDLE_VARIABLES, _BUNDLE) | {"NODE_EXTRA_CA_CERTS": _EXTRA}
_JKS = b"\xfe\xed\xfe\xed\0\0\0\2"


def variables(trust: Trust, *, own_files: bool) -> dict[str, str]:
    """Node and Python have their own lists, so even a variable that adds nothing matters."""
    if not own_files:
        return dict.fromkeys(trust.named, trust.system or "")
    return VARIABLES | dict.fromkeys(trust.named, _BUNDLE)


def visible_stores(resolver: Resolver) -> Stores:
    def shown(paths: Iterable[str]) -> tuple[str, ...]:
        files = (found.path for found in map(resolve, paths) if stat.S_ISREG(found.mode))
        return tuple({p: 0 for p in files if resolver.rules.verdict(p).access is Access.READ})

    java = [*certificates.java_stores(resolver.untrusted, resolver.host.environ)]
    java += (f"{rule.path}/lib/security/cacerts" for rule in resolver.rules.of(Kind.TOOL))
    return Stores(shown(certificates.SYSTEM_BUNDLES), shown(java))


def files(trust: Trust, stores: Stores) -> list[Mount]:
    system = read_regular(trust.system, MAX_BYTES) if trust.system else b""
    extra = certificates.pem(trust.extra)
    contents = {_EXTRA: extra} | dict.fromkeys((_BUNDLE, *stores.bundles), system + b"\n" + extra)
    for path in stores.java:
        contents[path] = _java_store(read_regular(path, MAX_BYTES), system, trust.extra)
    return [Mount(Type.FILE, path, ORIGIN, folder=False, content=c) for path, c in contents.items()]


def _java_store(old: bytes, system: bytes, extra: tuple[bytes, ...]) -> bytes:
    """A JKS file, which every Java reads. A variable would make each JVM print a line."""
    if old.startswith(_JKS) and not extra:
        return old
    if old.startswith(_JKS):
        count, entries, added = int.from_bytes(old[8:12]), old[12:-20], [*extra]
    else:
        held = certificates.in_java_store(old) or certificates.parse(system)
        count, entries, added = 0, b"", [*held, *extra]
    for number, der in enumerate(added):
        alias = b"stockade-%06d" % number
        entries += struct.pack(">IH15sQH5sI", 2, 15, alias, 0, 5, b"X.509", len(der)) + der
    store = _JKS + (count + len(added)).to_bytes(4) + entries
    keyed = "changeit".encode("utf-16-be") + b"Mighty Aphrodite"  # the format's fixed checksum key
    return store + hashing.digest(keyed + store, "sha1")
