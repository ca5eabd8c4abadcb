"""The tests' own internet: one link to a namespace that has the test hosts, and no other route."""

import socket
import socketserver
import ssl
import threading
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler

from pyroute2 import IPRoute

from support import system

NEAR = {"this-machine.test": "198.51.100.1"}
FAR = {
    "api.test": "198.51.100.10",
    "other.test": "198.51.100.11",
    "sub.wild.test": "198.51.100.12",
    "resolver.test": "198.51.100.53",
    "intranet.wild.test": "10.77.0.2",
    "six.test": "2001:db8::10",
}
HOSTS = {**NEAR, **FAR, "localhost": "127.0.0.1", "loop.wild.test": "127.0.0.1"}
_NO_DUPLICATE_CHECK = 2


def _configure(link, addresses):
    with IPRoute() as routes:
        routes.link("set", index=1, state="up")
        [index] = routes.link_lookup(ifname=link)
        routes.link("set", index=index, state="up")
        for address in addresses:
            length = 64 if ":" in address else 24
            routes.addr(
                "add", index=index, address=address, prefixlen=length, flags=_NO_DUPLICATE_CHECK
            )


class Network:
    def __init__(self, folder):
        with system.in_network() as self.far:
            pass
        with IPRoute() as routes:
            peer = {"ifname": "far", "net_ns_fd": self.far}
            routes.link("add", ifname="near", kind="veth", peer=peer)
        _configure("near", [*NEAR.values(), "10.77.0.1", "2001:db8::1"])
        with system.in_network(self.far):
            _configure("far", FAR.values())
            resolver = socket.socket(type=socket.SOCK_DGRAM)
            resolver.bind((FAR["resolver.test"], 53))
        self.lookups = []
        threading.Thread(target=self._answer_no_such_name, args=(resolver,), daemon=True).start()
        for name, text in {
            "hosts": "".join(f"{address} {name}\n" for name, address in HOSTS.items()),
            "resolv.conf": f"nameserver {FAR['resolver.test']}\n",
        }.items():
            (folder / name).write_text(text)
            system.run("mount", "--bind", folder / name, f"/etc/{name}")
        self.certificate, self.key = folder / "test.pem", folder / "test.key"
        names = ",".join(f"DNS:{name}" for name in HOSTS)
        system.run(
            *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-nodes", "-subj", "/CN=tests", "-addext", f"subjectAltName={names}"),
            *("-keyout", self.key, "-out", self.certificate),
        )

    def _answer_no_such_name(self, resolver):
        while True:
            query, client = resolver.recvfrom(512)
            self.lookups.append(query)
            resolver.sendto(query[:2] + b"\x81\x83" + query[4:], client)

    def serve(self, handler, host, port, tls=False):
        with system.in_network(self.far) if host in FAR else nullcontext():
            server = Server((HOSTS.get(host, host), port), handler)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.certificate, self.key)
            server.socket = context.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        server.target = f"{host}:{server.port}"
        server.url = f"http{'s' * tls}://{server.target}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server


class Server(socketserver.ThreadingTCPServer):
    """Counts its connections, so a test can tell that a refused one never arrived."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024

    def __init__(self, address, handler):
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(address, handler)
        self.port = self.server_address[1]
        self.connections = 0
        self.seen = []

    def verify_request(self, request, client_address):
        self.connections += 1
        return True

    def stop(self):
        self.shutdown()
        self.server_close()


class Web(BaseHTTPRequestHandler):
    """Records each request and answers `hello`."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        parts = []
        while size := int(self.rfile.readline(), 16):
            parts.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(parts)

    def reply(self, body, content_type="text/plain", status=200):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body if self.command != "HEAD" else b"")

    def respond(self):
        self.reply(b"hello\n")

    def do_GET(self):
        self.body = self.read_body()
        self.server.seen.append((self.command, self.path, self.headers, self.body))
        self.respond()

    do_POST = do_PUT = do_HEAD = do_DELETE = do_GET


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(65536):
            self.server.seen.append(data)
            self.request.sendall(data)
