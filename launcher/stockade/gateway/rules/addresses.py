"""Sorts addresses into public, private and those that only their own rule can allow."""

from enum import Enum
from functools import lru_cache
from ipaddress import ip_network

from stockade.policy.hosts import Address, carried


class Scope(Enum):
    """A kind of address, with the words that a refusal uses for it."""

    PUBLIC = "a public address"
    PRIVATE = "a private address"
    LOOPBACK = "a loopback address"
    LINK_LOCAL = "a link-local address"
    METADATA = "a cloud metadata service"
    RESERVED = "a reserved address"
    THIS_MACHINE = "this machine"


# The first match wins. The documentation ranges are missing on purpose: they count as public.
_RANGES = [
    (ip_network(network), scope)
    for scope, networks in {
        Scope.METADATA: "169.254.169.254 169.254.170.2 169.254.170.23 100.100.100.200 "
        "168.63.129.16 192.0.0.192 fd00:ec2::/32 fd20:ce::254",
        Scope.LOOPBACK: "127.0.0.0/8 ::1",
        Scope.LINK_LOCAL: "169.254.0.0/16 fe80::/10",
        Scope.PRIVATE: "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 198.18.0.0/15 "
        "fc00::/7 fec0::/10",
        Scope.RESERVED: "0.0.0.0/8 192.0.0.0/24 224.0.0.0/3 2001::/32",
        Scope.PUBLIC: "0.0.0.0/0 2000::/3",
    }.items()
    for network in networks.split()
]


@lru_cache(256)
def scope_of(address: Address) -> Scope:
    address = carried(address)
    return next((scope for network, scope in _RANGES if address in network), Scope.RESERVED)
