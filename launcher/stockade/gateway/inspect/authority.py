"""The run's certificate authority. Its key is made here, and is never written anywhere.

Certificates (RFC 5280) are encoded here and only signed by cryptography, since importing its `x509`
takes 40 ms, which a command would wait for. Nothing here parses one.
"""

import os
import time

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from stockade import hashing
from stockade.host.certificates import pem
from stockade.policy.hosts import Address

_DAY = 24 * 3600
_INTEGER, _BITS, _OCTETS, _OID, _UTF8, _UTC_TIME, _LONG_TIME = 2, 3, 4, 6, 12, 23, 24
_SEQUENCE, _SET, _IMPLICIT, _EXPLICIT = 0x30, 0x31, 0x80, 0xA0
_TRUE = b"\1\1\xff"
# The last numbers of the extensions' identifiers, which all begin with 2.5.29.
_KEY_ID, _USAGE, _OTHER_NAMES, _CONSTRAINTS, _ISSUER_KEY_ID, _PURPOSES = 14, 15, 17, 19, 35, 37


def _der(tag: int, *parts: bytes) -> bytes:
    size = len(content := b"".join(parts))
    digits = size.to_bytes((size.bit_length() + 7) // 8) if size > 127 else b""
    return bytes([tag, 128 + len(digits) if digits else size]) + digits + content


def _sequence(*parts: bytes) -> bytes:
    return _der(_SEQUENCE, *parts)


def _integer(number: int) -> bytes:
    return _der(_INTEGER, number.to_bytes(number.bit_length() // 8 + 1))


_COMMON_NAME = _der(_OID, bytes.fromhex("550403"))
_SERVER_AUTH = _der(_OID, bytes.fromhex("2b06010505070301"))
_EC_KEY = _der(_OID, bytes.fromhex("2a8648ce3d0201"))
_P256 = _der(_OID, bytes.fromhex("2a8648ce3d030107"))
_ECDSA_SHA256 = _der(_OID, bytes.fromhex("2a8648ce3d040302"))


def _name(text: str) -> bytes:
    return _sequence(_der(_SET, _sequence(_COMMON_NAME, _der(_UTF8, text.encode()))))


def _time(seconds: float) -> bytes:
    text = time.strftime("%Y%m%d%H%M%SZ", time.gmtime(seconds)).encode()
    return _der(_UTC_TIME, text[2:]) if text < b"2050" else _der(_LONG_TIME, text)


def _extension(number: int, value: bytes, *, critical: bool = False) -> bytes:
    return _sequence(_der(_OID, bytes([0x55, 29, number])), _TRUE * critical, _der(_OCTETS, value))


class _Key:
    def __init__(self) -> None:
        self.private = ec.generate_private_key(ec.SECP256R1())
        numbers = self.private.public_key().public_numbers()
        point = b"\4" + numbers.x.to_bytes(32) + numbers.y.to_bytes(32)
        self.public = _der(_BITS, b"\0", point)
        self.identifier = hashing.digest(point, "sha1")

    def pem(self) -> bytes:
        """As in RFC 5915."""
        secret = _der(_OCTETS, self.private.private_numbers().private_value.to_bytes(32))
        key = _sequence(
            _integer(1), secret, _der(_EXPLICIT, _P256), _der(_EXPLICIT + 1, self.public)
        )
        return pem([key]).replace(b" CERTIFICATE-", b" EC PRIVATE KEY-")


class Authority:
    """Signs a certificate for each inspected site."""

    def __init__(self) -> None:
        self._key, self._site_key = _Key(), _Key()
        self._name = _name(f"Stockade run {os.urandom(4).hex()}")
        # It signs data, certificates and revocation lists, and no authority may come below it.
        self.certificate = self._sign(self._name, self._key, _TRUE + _integer(0), b"\1\x86")

    def _sign(
        self, subject: bytes, key: _Key, constraints: bytes, usage: bytes, *others: bytes
    ) -> bytes:
        extensions = _sequence(
            _extension(_CONSTRAINTS, _sequence(constraints), critical=True),
            _extension(_USAGE, _der(_BITS, usage), critical=True),
            _extension(_KEY_ID, _der(_OCTETS, key.identifier)),
            _extension(_ISSUER_KEY_ID, _sequence(_der(_IMPLICIT, self._key.identifier))),
            *others,
        )
        now, algorithm = time.time(), _sequence(_ECDSA_SHA256)
        signed = _sequence(
            _der(_EXPLICIT, _integer(2)),  # version 3
            _integer(int.from_bytes(os.urandom(20)) >> 1),
            algorithm,
            self._name,
            _sequence(_time(now - _DAY), _time(now + 366 * _DAY)),
            subject,
            _sequence(_sequence(_EC_KEY, _P256), key.public),
            _der(_EXPLICIT + 3, extensions),
        )
        signature = self._key.private.sign(signed, ec.ECDSA(hashes.SHA256()))
        return _sequence(signed, algorithm, _der(_BITS, b"\0", signature))

    def issue(self, host: str | Address) -> bytes:
        """A site's certificate and key, as PEM."""
        kind, name = (2, host.encode("ascii")) if isinstance(host, str) else (7, host.packed)
        certificate = self._sign(
            _name(str(host)[-64:]),
            self._site_key,
            b"",  # it is no authority
            b"\7\x80",  # and only signs data
            _extension(_OTHER_NAMES, _sequence(_der(_IMPLICIT + kind, name))),
            _extension(_PURPOSES, _sequence(_SERVER_AUTH)),
        )
        return pem([certificate]) + self._site_key.pem()
