"""The tests' own internet: one link to a namespace that has the test hosts, and no other route."""

import base64
import hashlib
import signal
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import contextmanager, nullcontext
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote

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
        self.folder = folder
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

    @contextmanager
    def daemon(self, argv, port, host="api.test", **options):
        """A real server on the test hosts, from when its port answers to the end of the block."""
        with system.in_network(self.far):
            process = subprocess.Popen(list(map(str, argv)), cwd="/", **options)

        def listening():
            assert process.poll() is None
            with socket.socket() as probe:
                return not probe.connect_ex((FAR[host], port))

        try:
            system.until(listening)
            yield
        finally:
            process.send_signal(signal.SIGINT)
            process.wait()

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

    do_POST = do_PUT = do_HEAD = do_DELETE = do_PATCH = do_GET


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(65536):
            self.server.seen.append(data)
            self.request.sendall(data)


class WebSocketEcho(Web):
    """Sends back each short text message, in upper case."""

    def respond(self):
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest())
        self.send_header("Sec-WebSocket-Accept", accept.decode())
        self.end_headers()
        self.close_connection = True
        while len(head := self.rfile.read(6)) == 6 and head[0] == 0x81:
            masked = self.rfile.read(head[1] & 127)
            text = bytes(byte ^ head[2 + n % 4] for n, byte in enumerate(masked))
            self.server.seen.append(text)
            self.wfile.write(bytes([0x81, len(text)]) + self.echo(text))

    def echo(self, text):
        return text.upper()


# Node 20 has a client behind --experimental-websocket. Arguments: the URL, then the messages.
WEBSOCKET_CLIENT = """
    const [url, ...messages] = process.argv.slice(2), socket = new WebSocket(url);
    const next = () => messages.length ? socket.send(messages.shift()) : process.exit();
    socket.onopen = next;
    socket.onmessage = event => { console.log(event.data); next(); };
    socket.onclose = socket.onerror = () => process.exit(1);
"""


def git_service(root):
    """Real `git http-backend` over the repositories in a folder."""

    class GitService(Web):
        def respond(self):
            path, _, query = self.path.partition("?")
            env = {
                "PATH": "/usr/bin:/bin",
                "GIT_PROJECT_ROOT": str(root),
                "GIT_HTTP_EXPORT_ALL": "1",
                "REMOTE_USER": "tester",
                "REQUEST_METHOD": self.command,
                "PATH_INFO": unquote(path),
                "QUERY_STRING": query,
                "CONTENT_TYPE": self.headers["Content-Type"] or "",
                "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or "",
                "GIT_PROTOCOL": self.headers["Git-Protocol"] or "",
            }
            owner = {"user": root.stat().st_uid, "cwd": "/"}
            done = subprocess.run(
                ["git", "http-backend"], input=self.body, env=env, capture_output=True, **owner
            )
            head, _, body = done.stdout.partition(b"\r\n\r\n")
            fields = dict(line.split(": ", 1) for line in head.decode().splitlines())
            status = int(fields.get("Status", "200")[:3])
            self.reply(body, fields.get("Content-Type", "text/plain"), status)

    return GitService
