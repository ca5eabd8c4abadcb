"""TLS as a stream that one thread may read while another writes, unlike an SSLSocket."""

import socket
import ssl
import threading
from collections.abc import Sequence
from contextlib import suppress

from stockade.gateway.transport import relay
from stockade.host.certificates import Trust
from stockade.linux import kernel

HTTP1, HTTP2 = "http/1.1", "h2"
_RECORD = 16384
_offering = threading.Lock()  # a session copies its context's protocols when it is made


class Tls:
    """One TLS session over a socket."""

    def __init__(
        self,
        raw: socket.socket,
        context: ssl.SSLContext,
        server: str | None,
        offer: Sequence[str] = (HTTP1,),
    ) -> None:
        """With the name of a server to verify and what to offer it, or None to be the server."""
        self._raw = raw
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        with _offering:
            if server:
                context.set_alpn_protocols(offer)
            self._tls = context.wrap_bio(self._incoming, self._outgoing, server is None, server)
        self._state = threading.Lock()  # never held while waiting for the network
        self._order = threading.Lock()

    @property
    def protocol(self) -> str:
        return self._tls.selected_alpn_protocol() or HTTP1

    def handshake(self, early: bytes = b"") -> None:
        greeting = relay.Greeting(self._raw)
        self._incoming.write(early)
        while True:
            try:
                self._tls.do_handshake()
                return
            except ssl.SSLWantReadError:
                pass
            finally:
                self._raw.sendall(self._outgoing.read())
            self._incoming.write(greeting.read())

    def recv(self, size: int, /) -> bytes:
        """All that has arrived, which may be a little more than the size."""
        parts: list[bytes] = []
        while True:
            with self._state:
                try:
                    while part := self._tls.read(_RECORD):
                        parts.append(part)
                    return b"".join(parts)
                except ssl.SSLZeroReturnError:
                    return b"".join(parts)
                except ssl.SSLWantReadError:
                    if parts:
                        return b"".join(parts)
            if not (data := self._raw.recv(size)):
                return b""  # many peers end without notice; HTTP's framing tells if it was early
            with self._state:
                self._incoming.write(data)

    def sendall(self, data: bytes, /) -> None:
        with self._order:
            with self._state:
                self._tls.write(data)
                sealed = self._outgoing.read()
            self._raw.sendall(sealed)

    def shutdown(self, how: int, /) -> None:
        if how == socket.SHUT_WR:
            with self._order:
                with self._state, suppress(ssl.SSLError):
                    self._tls.unwrap()
                self._raw.sendall(self._outgoing.read())
        self._raw.shutdown(how)

    def settimeout(self, seconds: float | None, /) -> None:
        self._raw.settimeout(seconds)


def _context(protocol: int) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    return context


def site_context(pem: bytes, protocol: str) -> ssl.SSLContext:
    context = _context(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols([protocol])
    context.num_tickets = 0
    with open(kernel.memfd_create("site"), "wb", 0) as file:  # ssl reads keys from paths only
        file.write(pem)
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context


def verifying_context(trust: Trust) -> ssl.SSLContext:
    """Not the default one, which would believe a file of the sandbox's that a variable names."""
    context = _context(ssl.PROTOCOL_TLS_CLIENT)
    context.hostname_checks_common_name = False
    if trust.system:
        context.load_verify_locations(trust.system)
    for certificate in trust.extra:
        with suppress(ssl.SSLError):  # one that cannot be read vouches for nobody
            context.load_verify_locations(cadata=certificate)
    return context
