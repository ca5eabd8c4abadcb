"""HTTP/1 messages on a stream."""

import socket
from collections.abc import Iterator
from contextlib import suppress

from stockade.gateway.journal import Refused, Unreachable
from stockade.gateway.messages import Headers, Response
from stockade.gateway.protocols.http1 import Parser, RequestHead, ResponseHead, Writer
from stockade.gateway.transport import relay
from stockade.gateway.transport.relay import Meter, Stream
from stockade.messages import in_ascii


class Reader:
    """Feeds a parser from a stream, for one message."""

    def __init__(self, stream: Stream, answering: RequestHead | None = None) -> None:
        self._stream = stream
        self.parser = Parser(answering)
        self.begun = False  # some of a response has arrived

    def request(self, data: bytes, greeting: relay.Greeting) -> RequestHead:
        self.parser.feed(data or greeting.read())
        while not (head := self.parser.request()):
            self.parser.feed(greeting.read())
        return head

    def response(self, step: int = relay.CHUNK) -> ResponseHead:
        while not (head := self.parser.response()):
            self.parser.feed(self._stream.recv(step))
            self.begun = True
        return head

    def body(self) -> Iterator[bytes]:
        while (data := self.parser.data()) != b"":
            if data:
                yield data
            else:
                self.parser.feed(self._stream.recv(relay.BODY_CHUNK))

    def copy_body(self, sink: Stream, meter: Meter) -> None:
        """One that is not chunked. Between plain sockets, a long one never enters this process."""
        source, parser = self._stream, self.parser
        for data in self.body():
            meter.send(sink, data)
            long = parser.left is None or parser.left > relay.CHUNK
            if long and isinstance(source, socket.socket) and isinstance(sink, socket.socket):
                parser.skip(relay.splice(source, sink, meter, parser.left or 2**63))


def send_error(client: Stream, status: int, reason: str) -> None:
    # Most clients show only the status line of a failed CONNECT, so the reason is there too.
    text = f"Stockade {in_ascii(reason)}".encode()
    headers = Headers([(b"Content-Type", b"text/plain")])
    send_last(client, Response(status, text[:1000], headers, [text, b"\n"]))


def send_failure(client: Stream, error: Refused | Unreachable) -> None:
    status, word = (403, "refused") if isinstance(error, Refused) else (502, "cannot reach")
    send_error(client, status, f"{word} {error}")


def send_last(client: Stream, answer: Response) -> None:
    """Stockade's own answer, which is the last on its connection."""
    body = b"".join(answer.body or ())
    headers = answer.headers.with_only(b"content-length", b"%d" % len(body))
    headers = headers.with_only(b"connection", b"close")
    writer = Writer(ResponseHead(answer.status, answer.reason, b"1.1", headers))
    client.sendall(b"".join((writer.head, *writer.body([body]))))
    client.shutdown(socket.SHUT_WR)
    # Closing on an unread upload would reset the connection before the client read the answer.
    rest = relay.Greeting(client)
    with suppress(EOFError):
        while True:
            rest.read()
