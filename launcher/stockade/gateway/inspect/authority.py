"""The run's certificate authority. Its key is made here, and is never written anywhere."""

import datetime
import os

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

from stockade.policy.hosts import Address
from stockade.typed import Any


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _usage(*, authority: bool) -> x509.KeyUsage:
    return x509.KeyUsage(True, False, False, False, False, authority, authority, False, False)


class Authority:
    """Signs a certificate for each inspected site."""

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._site_key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"Stockade run {os.urandom(4).hex()}")
        critical = (x509.BasicConstraints(True, 0), _usage(authority=True))
        self.certificate = self._sign(self._name, self._key, critical).public_bytes(Encoding.DER)

    def _sign(
        self,
        subject: x509.Name,
        key: ec.EllipticCurvePrivateKey,
        critical: tuple[Any, ...],
        *others: Any,
    ) -> x509.Certificate:
        now = datetime.datetime.now(datetime.UTC)
        builder = x509.CertificateBuilder(
            self._name,
            subject,
            key.public_key(),
            x509.random_serial_number(),
        )
        builder = builder.not_valid_before(now - datetime.timedelta(days=1))
        builder = builder.not_valid_after(now + datetime.timedelta(days=366))
        identifiers = (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        )
        for extension in (*critical, *identifiers, *others):
            builder = builder.add_extension(extension, extension in critical)
        return builder.sign(self._key, hashes.SHA256())

    def issue(self, host: str | Address) -> bytes:
        """A site's certificate and key, as PEM."""
        name = x509.DNSName(host) if isinstance(host, str) else x509.IPAddress(host)
        certificate = self._sign(
            _name(str(host)[-64:]),
            self._site_key,
            (x509.BasicConstraints(False, None), _usage(authority=False)),
            x509.SubjectAlternativeName([name]),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        )
        key = self._site_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        return certificate.public_bytes(Encoding.PEM) + key
