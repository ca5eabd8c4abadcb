"""The HTTP proxy: CONNECT tunnels, and plain requests, one to a connection."""

import socket
import threading
from collections.abc import Iterable
from contextlib import suppress

import h11

from stockade.gateway import relay
from stockade.gateway.admit import Admission, Refused, Unreachable
from stockade.gateway.decide import Decision
from stockade.policy.hosts import parse_port, split_port, split_url

_MAX_HEAD = 64 * 1024
_HOP_BY_HOP = (b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")

Headers = Iterable[tuple[bytes, bytes]]


def serve(
    client: socket.socket, greeting: relay.Greeting, data: bytes, admission: Admission
) -> None:
    parser = h11.Connection(h11.SERVER, _MAX_HEAD)
    try:
        parser.receive_data(data)
        while not isinstance(request := parser.next_event(), h11.Request):
            parser.receive_data(greeting.read())
        route, authority, path, host, port = _destination(request)
    except (h11.RemoteProtocolError, ValueError):
        decision = Decision(False, "not a valid proxy request")
        _answer(client, 400, str(admission.refuse("http", "-", 0, decision)))
        return
    try:
        server = admission.connect(route, host, port)
    except Refused as refusal:
        _answer(client, 403, f"refused {refusal}")
    except Unreachable as failure:
        _answer(client, 502, f"cannot reach {failure}")
    else:
        with server:
            if route == "connect":
                client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
                relay.tunnel(client, server, parser.trailing_data[0])
            else:
                _exchange(client, server, parser, request, authority, path)


def _destination(request: h11.Request) -> tuple[str, str, str, str, int]:
    target = request.target.decode("ascii")
    if request.method == b"CONNECT":
        host, port = split_port(target)
        return "connect", target, "", host, parse_port(port or "")
    url = split_url(target)
    framing = {name for name, _ in request.headers} & {b"content-length", b"transfer-encoding"}
    if url is None or url[0] != "http" or len(framing) == 2:
        raise ValueError("not an unambiguous request for an http:// URL")
    _, authority, path = url
    host, port = split_port(authority)
    path = path if path.startswith("/") else f"/{path}"
    return "http", authority, path, host, parse_port(port or "80")


def _answer(client: socket.socket, status: int, reason: str) -> None:
    # Most clients show only the status line of a failed CONNECT, so the reason is there too.
    text = "Stockade " + ascii(reason)[1:-1].replace("\\'", "'")
    head = (
        f"HTTP/1.1 {status} {text}\r\nContent-Type: text/plain\r\n"
        f"Content-Length: {len(text) + 1}\r\nConnection: close\r\n\r\n"
    )
    client.sendall(f"{head}{text}\n".encode())
    client.shutdown(socket.SHUT_WR)
    # Closing on an unread upload would reset the connection before the client read the answer.
    rest = relay.Greeting(client)
    with suppress(EOFError):
        while True:
            rest.read()


def _head(first_line: bytes, headers: Headers, connection: bytes) -> bytes:
    kept = (b"%s: %s" % pair for pair in headers if pair[0].lower() not in _HOP_BY_HOP)
    return b"\r\n".join((first_line, *kept, b"Connection: " + connection, b"", b""))


def _exchange(
    client: socket.socket,
    server: socket.socket,
    parser: h11.Connection,
    request: h11.Request,
    authority: str,
    path: str,
) -> None:
    names = {name for name, _ in request.headers}
    # The server is told the name that was judged, whatever the client put in Host.
    headers = [(b"Host", authority.encode())]
    headers += (pair for pair in request.headers.raw_items() if pair[0].lower() != b"host")
    line = b"%s %s HTTP/%s" % (request.method, path.encode(), request.http_version)
    server.sendall(_head(line, headers, b"Upgrade" if b"upgrade" in names else b"close"))
    chunked = b"transfer-encoding" in names
    upload = threading.Thread(target=_upload, args=(client, server, parser, chunked), daemon=True)
    upload.start()
    try:
        if _pass_response_head(client, server, request) == 101:
            upload.join()
            relay.tunnel(client, server, parser.trailing_data[0])
        else:
            relay.copy(server, client)
    finally:
        relay.abort(client, server)
        upload.join()


def _upload(
    client: socket.socket, server: socket.socket, parser: h11.Connection, chunked: bool
) -> None:
    """Pass on this request's body, and nothing that follows it."""
    try:
        while not isinstance(event := parser.next_event(), h11.EndOfMessage):
            if isinstance(event, h11.Data):
                body = event.data
                with suppress(OSError):  # a server may answer without reading it all
                    server.sendall(b"%x\r\n%s\r\n" % (len(body), body) if chunked else body)
            else:
                parser.receive_data(client.recv(relay.CHUNK))
        if chunked:
            with suppress(OSError):
                server.sendall(b"0\r\n\r\n")
    except (OSError, h11.RemoteProtocolError):
        relay.abort(client, server)


def _pass_response_head(client: socket.socket, server: socket.socket, request: h11.Request) -> int:
    """Mark the response as the connection's last, so that the next request is judged anew."""
    parser = h11.Connection(h11.CLIENT, _MAX_HEAD)
    upgrades = [pair for pair in request.headers if pair[0] == b"upgrade"]
    parser.send(
        h11.Request(method=request.method, target="/", headers=[(b"host", b"-"), *upgrades])
    )
    while True:
        try:
            event = parser.next_event()
        except h11.RemoteProtocolError:
            _answer(client, 502, "got no valid response")
            raise EOFError from None
        if not isinstance(event, h11.Response | h11.InformationalResponse):
            parser.receive_data(server.recv(relay.CHUNK))
            continue
        status = event.status_code
        line = b"HTTP/%s %d %s" % (event.http_version, status, event.reason)
        connection = b"Upgrade" if status == 101 else b"close" if status >= 200 else b"keep-alive"
        client.sendall(_head(line, event.headers.raw_items(), connection))
        if status == 101 or status >= 200:
            client.sendall(parser.trailing_data[0])
            return status
