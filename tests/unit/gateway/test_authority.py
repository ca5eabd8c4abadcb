"""The certificates that Stockade encodes are, byte for byte, those that cryptography would."""

import datetime
import ipaddress
import time

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from stockade.gateway.inspect.authority import Authority
from stockade.gateway.transport import tls

NAMES = ("api.test", "_a.b-c.test", *("a." * size + "test" for size in (61, 62, 124)))
ADDRESSES = tuple(map(ipaddress.ip_address, ("192.0.2.1", "2001:db8::1")))


def expected(made, issuer, subject, now, *others):
    authority, key = made is issuer, made.public_key()
    usage = x509.KeyUsage(True, False, False, False, False, authority, authority, False, False)
    critical = (x509.BasicConstraints(authority, 0 if authority else None), usage)
    identifiers = (
        x509.SubjectKeyIdentifier.from_public_key(key),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.public_key()),
    )
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, subject)])
    builder = x509.CertificateBuilder(issuer.subject, name, key, made.serial_number)
    builder = builder.not_valid_before(now - datetime.timedelta(days=1))
    builder = builder.not_valid_after(now + datetime.timedelta(days=366))
    for extension in (*critical, *identifiers, *others):
        builder = builder.add_extension(extension, extension in critical)
    signer = ec.generate_private_key(ec.SECP256R1())
    return builder.sign(signer, hashes.SHA256()).tbs_certificate_bytes


@pytest.mark.parametrize("year", [2030, 2049, 2051])
@pytest.mark.parametrize("host", [*NAMES, *ADDRESSES], ids=lambda host: str(host)[-20:])
def test_certificates_are_the_librarys(host, year, monkeypatch):
    now = datetime.datetime(year, 6, 1, tzinfo=datetime.UTC)
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", now.timestamp)
        authority = Authority()
        pem = authority.issue(host)
    root, site = (
        x509.load_der_x509_certificate(authority.certificate),
        x509.load_pem_x509_certificate(pem),
    )
    [name] = root.subject
    assert root.tbs_certificate_bytes == expected(root, root, name.value, now)
    others = (
        x509.SubjectAlternativeName([(x509.DNSName if host in NAMES else x509.IPAddress)(host)]),
        x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.SERVER_AUTH]),
    )
    assert site.tbs_certificate_bytes == expected(site, root, str(host)[-64:], now, *others)
    for each in (root, site):
        each.verify_directly_issued_by(root)
    assert load_pem_private_key(pem, None).public_key() == site.public_key() != root.public_key()


def test_keys_and_serial_numbers_with_leading_zeros_load():
    """One in 256 of each has one."""
    for _ in range(600):
        tls.site_context(Authority().issue("api.test"), tls.HTTP1)
