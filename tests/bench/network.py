"""Downloads, new connections and inspected replies, on each route."""

import json
import os
import statistics
import time

from bench import local
from bench.contest import Measure
from support import world
from support.box import STOCKADE, ok
from support.memory import peak_memory
from support.network import Web
from support.rules import profile

CONNECTIONS = 300
HUGE = 2 * 1024**3
STREAM_PORT = 8443


ROUTES = {
    "CONNECT": ("--proxytunnel",),
    "plain HTTP": (),
    "SOCKS": ("--socks5-hostname", "127.0.0.1:61080"),
    "direct route": ("--noproxy", "*"),
}


def fetch(route, path, figure, scale, *options):
    def measure(box, prefix, name):
        # srt has no direct route, and SOCKS on a port of its own: there it gets its tunnel.
        way = ROUTES[route if name == "stockade" or route == "plain HTTP" else "CONNECT"]
        curl = ("curl", "-fsS", *way, *options, "-o", "/dev/null", "-w", f"%{{{figure}}} ")
        output = ok(box.host(*prefix, *curl, f"http://api.test/{path}"))
        return statistics.median(map(float, output.split())) * scale

    return measure


def inspected(network, measure):
    """Both sandboxes end TLS. Stockade also has a credential to keep out of each reply."""

    def on_each(box, prefix, name):
        env = {"NODE_EXTRA_CA_CERTS": network.certificate, "KEY": "made-up-0123456789abcdefghij"}
        if name == "stockade":
            key = {"name": "KEY", "hosts": "api.test:*"}
            flags = profile(box, network, allow=["api.test:*"], credentials=[key])
            prefix = (STOCKADE, "run", *flags, "--")
        elif name == "srt":
            settings = json.loads(prefix[2].read_text())
            settings["network"]["tlsTerminate"] = {}
            prefix = (*prefix[:2], box.write(box.outside / "tls.json", json.dumps(settings)), "--")
        else:
            env["CURL_CA_BUNDLE"] = network.certificate
        return measure(box, (*prefix, "curl", "-fsS", "--http1.1", "-o", "/dev/null"), env)

    return on_each


def download(box, curl, env):
    return (
        float(ok(box.host(*curl, "-w", "%{speed_download}", "https://api.test/large", env=env)))
        / 1e6
    )


def http2_share(box, curl, env):
    """The rate over HTTP/2, as a share of that over HTTP/1 just before."""
    return 100 / download(box, curl, env) * http2_download(box, curl, env)


def http2_download(box, curl, env):
    figures = "%{http_version} %{speed_download}"
    output = box.host(*curl, "--http2", "-w", figures, "https://api.test/large", env=env)
    version, rate = ok(output).split()
    assert version == "2"
    return float(rate) / 1e6


def first_byte(*options):
    def measure(box, curl, env):
        url = f"https://api.test:{STREAM_PORT}/stream?[1-50]"
        output = ok(box.host(*curl, *options, "-w", "%{time_starttransfer} ", url, env=env))
        return statistics.median(map(float, output.split())) * 1e6

    return measure


def memory(path, *options, port=STREAM_PORT):
    """The largest peak of any process in the run."""

    def measure(box, curl, env):
        run, peak = box.start(*curl, *options, f"https://api.test:{port}/{path}", env=env), 0
        while run.poll() is None:
            peak = max(peak, peak_memory(run.pid))
            time.sleep(0.02)
        assert run.returncode == 0, run.stderr.read()
        return peak / 1e6

    return measure


class Streams(Web):
    disable_nagle_algorithm = True

    def do_GET(self):
        if self.path == "/huge":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % HUGE)
            for _ in range(HUGE >> 20):
                self.wfile.write(bytes(1 << 20))
            return
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n")
        time.sleep(0.5 if self.path == "/slow" else 0.02)
        self.wfile.write(b"0\r\n\r\n")

    def do_PUT(self):
        for _ in range(HUGE >> 20):
            self.rfile.read(1 << 20)
        self.reply(b"")


def start_up(box, curl, env):
    return local.start_up(box, curl[: curl.index("curl")], None, env=env)


def measures(box, network):
    """Servers start as the measures that need them come up."""
    (network.folder / "large").touch()
    os.truncate(network.folder / "large", 2**30)
    with world.nginx(network, 80):
        for route in ROUTES:
            rate = fetch(route, "large", "speed_download", 1e-6)
            yield Measure(f"download, {route}", "MB/s", box, rate, 5)
        for route in ROUTES:
            each = (f"empty?[1-{CONNECTIONS}]", "time_total", 1e6, "-H", "Connection: close")
            yield Measure(f"connection, {route}", "us", box, fetch(route, *each), 11)
    with box.write("huge", b"").open("wb") as file:
        file.truncate(HUGE)
    server = network.serve(Streams, "api.test", STREAM_PORT, tls=True)
    with world.nginx(network, 443):
        for title, unit, measure, rounds in (
            ("start-up", "ms", start_up, 11),
            ("download", "MB/s", download, 7),
            ("first byte", "us", first_byte(), 3),
            # With -k, or curl would spend 50 ms a connection on reading the system's authorities.
            ("first byte, new TLS", "us", first_byte("-k", "-H", "Connection: close"), 3),
            ("peak, small reply", "MB", memory("slow"), 1),
            ("peak, 2 GiB down", "MB", memory("huge"), 1),
            ("peak, 2 GiB up", "MB", memory("huge", "-T", "huge"), 1),
        ):
            job = inspected(network, measure)
            among, against = ("stockade", "srt", "none"), "none" if measure is download else "srt"
            yield Measure(f"inspected: {title}", unit, box, job, rounds, among, against)
    server.stop()
    os.truncate(box.write(network.folder / "huge", b""), HUGE)
    with world.nginx(network, 443, http2=True):
        for title, unit, measure, rounds in (
            ("download", "MB/s", http2_download, 3),
            ("against HTTP/1", "%", http2_share, 5),
            ("peak, 1 GiB down", "MB", memory("large", "--http2", port=443), 1),
            ("peak, 2 GiB down", "MB", memory("huge", "--http2", port=443), 1),
        ):
            job = inspected(network, measure)
            yield Measure(f"HTTP/2: {title}", unit, box, job, rounds, ("stockade", "none"), "none")
