"""The certificate authorities that this machine and its user believe."""

from typing import NamedTuple


class Trust(NamedTuple):
    """What the gateway and the programs inside verify servers against."""

    system: str | None  # the machine's bundle
    extra: tuple[bytes, ...]  # certificates beyond it, in DER
    covered: tuple[str, ...]  # the bundles that programs read whatever the environment says
    java: tuple[str, ...]
