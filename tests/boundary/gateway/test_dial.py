"""Asks the kernel about the addresses of the tests' own network."""

from ipaddress import ip_address

from stockade.gateway.transport import dial


def test_the_routing_table_tells_this_machine():
    assert dial.is_local(ip_address("198.51.100.1"))
    assert dial.is_local(ip_address("2001:db8::1"))
    assert not dial.is_local(ip_address("198.51.100.10"))
    assert not dial.is_local(ip_address("203.0.113.1"))
