"""The DATA frames that the gateway writes itself, as h2 reads them at the other end."""

import pytest
from h2.connection import H2Connection
from h2.events import DataReceived
from h2.exceptions import StreamClosedError

from stockade.gateway.protocols import http2

REQUEST = [(":method", "GET"), (":scheme", "https"), (":authority", "api.test"), (":path", "/")]


@pytest.fixture
def ends():
    client, gateway = H2Connection(), http2.machine(client=False)
    client.initiate_connection()
    client.send_headers(1, REQUEST, end_stream=True)
    gateway.receive_data(client.data_to_send())
    gateway.send_headers(1, [(b":status", b"200")])
    return client, gateway


@pytest.mark.parametrize("size", [1, 16384, 16385, 32768, 65535])
def test_both_ends_agree_on_the_bytes_and_on_the_windows(ends, size):
    client, gateway = ends
    data = (bytes(range(251)) * 262)[:size]
    events = client.receive_data(b"".join(http2.sent_data(gateway, 1, memoryview(data))))
    assert b"".join(each.data for each in events if isinstance(each, DataReceived)) == data
    left = 65535 - size
    assert client.remote_flow_control_window(1) == left
    assert gateway.outbound_flow_control_window == left
    client.increment_flow_control_window(100_000)
    gateway.receive_data(client.data_to_send())
    assert gateway.local_flow_control_window(1) == left, "the stream has a window of its own"


def test_nothing_is_made_for_a_stream_that_has_ended(ends):
    _, gateway = ends
    gateway.end_stream(1)
    with pytest.raises(StreamClosedError):
        http2.sent_data(gateway, 1, memoryview(bytes(40_000)))
