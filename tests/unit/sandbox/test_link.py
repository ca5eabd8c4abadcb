"""The connection to a guest, whose end of it is hostile."""

import os
import socket
import struct
import tracemalloc

from stockade.sandbox.inside.link import Link, Stream


def test_a_guest_that_grants_room_and_reads_nothing_fills_no_memory_outside():
    ours, guest = socket.socketpair()
    with ours, guest, open("/dev/zero", "rb") as endless:
        link = Link(ours, 0)
        link.streams[1] = Stream(endless.fileno(), reads=True, writes=False)
        tracemalloc.start()
        try:
            for _ in range(500):
                os.write(guest.fileno(), struct.pack("!BII", 2, 1, 1 << 16))
                link.turn([], 0)
            held = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
    assert 1 << 19 < held < 1 << 22
