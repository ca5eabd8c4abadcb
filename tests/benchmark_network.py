"""The gateway's measures for scripts/bench."""

import json
import statistics
import time

import benchmark
from support.box import STOCKADE, ok
from support.memory import peak_memory
from support.network import Web
from support.rules import profile

NGINX = """
daemon off; pid {0}/tls.pid; error_log {0}/error.log; events {{}}
http {{ access_log off; server {{
    listen 443 ssl; root {0}; ssl_certificate {1}; ssl_certificate_key {2};
}} }}
"""
HUGE = 2 * 1024**3
STREAM_PORT = 8443


def direct(measure):
    """srt has no such route, so it is measured on the one that it has."""

    def on_each(box, prefix, name):
        options = ("--proxytunnel",) if name == "srt" else ("--noproxy", "*")
        return measure(*options)(box, prefix, name)

    return on_each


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


def first_byte(*options):
    def measure(box, curl, env):
        url = f"https://api.test:{STREAM_PORT}/stream?[1-50]"
        output = ok(box.host(*curl, *options, "-w", "%{time_starttransfer} ", url, env=env))
        return statistics.median(map(float, output.split())) * 1e6

    return measure


def memory(path, *options):
    """The largest peak of any process in the run."""

    def measure(box, curl, env):
        run, peak = box.start(*curl, *options, f"https://api.test:{STREAM_PORT}/{path}", env=env), 0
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
    return benchmark.start_up(box, curl[: curl.index("curl")], None, env=env)


def measures(user, root, network):
    yield "start-up, inspecting", "ms", user, inspected(network, start_up), 11
    yield "download, direct route", "MB/s", user, direct(benchmark.download), 3
    yield "connection, direct route", "us", user, direct(benchmark.connection), 3
    config = network.folder / "tls.conf"
    config.write_text(NGINX.format(network.folder, network.certificate, network.key))
    with network.daemon(["/usr/sbin/nginx", "-c", config], 443):
        yield "download, inspected", "MB/s", user, inspected(network, download), 3
    server = network.serve(Streams, "api.test", STREAM_PORT, tls=True)
    with user.write("huge", b"").open("wb") as file:
        file.truncate(HUGE)
    for title, unit, measure, rounds in (
        ("first byte, inspected", "us", first_byte(), 3),
        # With -k, or curl would spend 50 ms a connection on reading the system's authorities.
        ("first byte, inspected, new TLS", "us", first_byte("-k", "-H", "Connection: close"), 3),
        ("memory, inspected, small reply", "MB", memory("slow"), 1),
        ("memory, inspected, 2 GiB down", "MB", memory("huge"), 1),
        ("memory, inspected, 2 GiB up", "MB", memory("huge", "-T", "huge"), 1),
    ):
        yield title, unit, user, inspected(network, measure), rounds
    server.stop()
