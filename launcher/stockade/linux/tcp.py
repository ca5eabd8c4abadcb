"""What the kernel tells of a network's TCP: who listens, and which calls nobody answered."""

import ctypes
import os
import socket
import struct
from collections.abc import Iterator

_SOCK_DIAG, _BY_FAMILY, _DUMP, _ERROR, _DONE = 4, 20, 0x301, 2, 3
_CALLING, _CLOSED, _LISTEN = 2, 7, 10
_LOOPBACK = ("127.0.0.1", "0.0.0.0", "::1", "::")
_SO_ATTACH_FILTER = 26
_RESET_AND_ACK = 0x14


def asker() -> socket.socket:
    """For `listening` and `connected`, which report on the network that this was made in."""
    return socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _SOCK_DIAG)


def listening(kernel: socket.socket) -> set[int]:
    """The ports that answer on loopback. /proc/net/tcp would walk every connection there is."""
    return {port for address, port, _ in _sockets(kernel, 1 << _LISTEN) if address in _LOOPBACK}


def connected(kernel: socket.socket) -> set[int]:
    """Both ports of each connection that is open, or was closed within the last minute."""
    states = 0xFFF & ~(1 << _CALLING | 1 << _CLOSED)
    return {port for _, *ports in _sockets(kernel, states) for port in ports}


def _sockets(kernel: socket.socket, states: int) -> Iterator[tuple[str, int, int]]:
    for family, size in ((socket.AF_INET, 4), (socket.AF_INET6, 16)):
        body = struct.pack("BBxxI48x", family, socket.IPPROTO_TCP, states)
        kernel.send(struct.pack("IHH8x", 16 + len(body), _BY_FAMILY, _DUMP) + body)
        for row in _rows(kernel):
            address = socket.inet_ntop(family, row[8 : 8 + size]).removeprefix("::ffff:")
            yield address, int.from_bytes(row[4:6]), int.from_bytes(row[6:8])


def _rows(kernel: socket.socket) -> Iterator[bytes]:
    while data := kernel.recv(65536):
        while data:
            length, kind, code = struct.unpack_from("IH10xi", data)
            if kind == _ERROR:
                raise OSError(-code, os.strerror(-code))
            if kind == _DONE:
                return
            yield data[16:length]
            data = data[(length + 3) & ~3 :]


def resets(family: socket.AddressFamily, but: int) -> socket.socket:
    """Receives the kernel's answer to each call of a closed port but one, and no other packet."""
    steps = (
        (0xB1, 0, 0, 0) if family == socket.AF_INET else (0x01, 0, 0, 0),  # X = where TCP starts
        (0x50, 0, 0, 13),  # the flags
        (0x15, 0, 5, _RESET_AND_ACK),
        (0x40, 0, 0, 4),  # the sequence number, which is 0 unless there was a connection
        (0x15, 0, 3, 0),
        (0x48, 0, 0, 0),  # the port
        (0x15, 1, 0, but),
        (0x06, 0, 0, 80),  # keep the headers
        (0x06, 0, 0, 0),
    )
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in steps))
    made = socket.socket(family, socket.SOCK_RAW, socket.IPPROTO_TCP)
    header = struct.pack("HP", len(steps), ctypes.addressof(program))
    made.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, header)
    return made


def called(receiver: socket.socket) -> tuple[str, int]:
    """The address and port of the next of the `resets`."""
    data, sender = receiver.recvfrom(80)
    start = (data[0] & 15) * 4 if receiver.family == socket.AF_INET else 0
    return sender[0], int.from_bytes(data[start : start + 2])
