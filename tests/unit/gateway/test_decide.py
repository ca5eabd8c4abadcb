"""Forbidden addresses are judged here and never dialled."""

import random
from contextlib import suppress
from ipaddress import ip_address

import pytest

from stockade.gateway import admit
from stockade.gateway.journal import Journal, Refused, Unreachable
from stockade.gateway.protocols import socks
from stockade.gateway.rules.decide import Judge
from stockade.gateway.transport import dial
from stockade.policy.hosts import parse_host
from stockade.state.audit import AuditLog

OWN = ip_address("203.0.113.7")


@pytest.fixture
def judge(load):
    def make(*allow, deny=()):
        policy = load(f"network: {{allow: {list(allow)}, deny: {list(deny)}}}")
        return Judge(policy.allow, policy.deny, OWN.__eq__)

    return make


def leads_to(judge, address):
    return judge.address(judge.host("a.ok.test", 443).rule, ip_address(address), 443).allowed


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "127.9.9.9", "::1", "0.0.0.0", "::", "169.254.169.254", "169.254.1.1"),
        *("fe80::1", "100.100.100.200", "168.63.129.16", "fd00:ec2::254", "224.0.0.1", "ff02::1"),
        *("255.255.255.255", "::ffff:127.0.0.1", "::127.0.0.1", "64:ff9b::a9fe:a9fe"),
        *("2002:7f00:1::", "203.0.113.7", "64:ff9b::cb00:7107"),
    ],
)
def test_no_name_leads_here_unless_the_address_itself_is_allowed(judge, address):
    assert not leads_to(judge("a.ok.test"), address)
    assert not leads_to(judge("*", "0.0.0.0/0", "::/0"), address)
    assert leads_to(
        judge("a.ok.test", f"[{address}]:443" if ":" in address else f"{address}:443"), address
    )


@pytest.mark.parametrize(
    "address", ["10.0.0.1", "172.31.0.1", "192.168.0.1", "100.64.0.1", "fd12::1"]
)
def test_only_an_exact_name_leads_to_private_space(judge, address):
    assert not leads_to(judge("*.ok.test"), address)
    assert not judge("*").host(ip_address(address), 443).allowed
    assert leads_to(judge("*.ok.test", "a.ok.test"), address)
    assert leads_to(judge("*.ok.test", address), address)


@pytest.mark.parametrize("address", ["192.0.2.1", "198.51.100.1", "203.0.113.1", "2001:db8::1"])
def test_documentation_ranges_are_public(judge, address):
    assert leads_to(judge("*.ok.test"), address)
    assert not leads_to(judge("*.ok.test", deny=[address]), address)


def test_names_and_ports(judge):
    rules = judge("*.ok.test", "db.test:5432", deny=["no.ok.test"])
    allowed = [("a.ok.test", 80), ("a.b.ok.test", 443), ("db.test", 5432)]
    denied = [("ok.test", 443), ("a.ok.test", 22), ("db.test", 443), ("no.ok.test", 80)]
    assert [rules.host(*target).allowed for target in allowed + denied] == [True] * 3 + [False] * 4


@pytest.mark.parametrize(
    "name",
    [
        *("evil.test\0.ok.test", "evil.test\n.ok.test", "a.ok.test\n", "evil.test%00.ok.test"),
        *("evil%2etest.ok.test", "evilok.test", "a.ok.test.evil.test", "a.ok.test..", ".ok.test"),
        *("a.o\u212a.test", "a\u3002ok.test", "evil.test/.ok.test", "a b.ok.test", "*.ok.test", ""),
        *("2130706433", "0x7f.1", "127.1", "0177.0.0.1", "fe80::1%lo", "a" * 64 + ".ok.test"),
    ],
)
def test_odd_names_are_refused_before_any_lookup(judge, monkeypatch, name):
    looked_up = []

    def resolve(host):
        looked_up.append(host)
        raise OSError(0, "a stub")

    monkeypatch.setattr(dial, "resolve", resolve)
    admission = admit.Admission(judge("*.ok.test"), Journal(AuditLog("run", [])))
    with pytest.raises(Refused):
        admission.connect("socks", name, 443)
    with pytest.raises(Unreachable):
        admission.connect("socks", "A.OK.test.", 443)
    assert looked_up == ["a.ok.test"]


def test_a_name_has_one_reading():
    choose, parsed = random.Random(1), 0
    for _ in range(20_000):
        text = "".join(choose.choices("aB0x1.:-_%\n \u212a", k=choose.randrange(8)))
        with suppress(ValueError):
            host = parse_host(text)
            assert parse_host(str(host)) == host
            assert set(str(host)) <= set("ab0x1.:-_")
            parsed += 1
    assert parsed > 1000


def test_a_socks_request_is_the_same_however_it_is_cut():
    whole = b"\5\1\0\3\x06a.test\x01\xbb"
    assert not any(socks.parse_request(whole[:n]) for n in range(len(whole)))
    assert socks.parse_request(whole + b"early") == (1, "a.test", 443, b"early")
