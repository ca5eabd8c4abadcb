"""Run by scripts/bench. Contestants take turns, so that a noisy machine slows them alike."""

import itertools
import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import benchmark_graph
import benchmark_network
from support import system
from support.box import STOCKADE, USER, Box, ok
from support.network import FAR, Network

SRT = system.TOOLS / "node/node_modules/.bin/srt"
NGINX = """
daemon off; pid {0}/nginx.pid; error_log {0}/error.log; events {{}}
http {{ access_log off; sendfile on; server {{ listen 80; root {0}; }} }}
"""
CONNECTIONS = 300


def contestants(box):
    settings = {
        "network": {"allowedDomains": ["api.test"], "deniedDomains": []},
        "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []},
    }
    box.env["PATH"] += f":{Path(shutil.which('node')).parent}"
    return {
        "stockade": (STOCKADE, "run", "--allow-host", "api.test", "--"),
        "srt": (SRT, "-s", box.write(box.outside / "srt.json", json.dumps(settings)), "--"),
        "none": (),
    }


def compare(title, unit, box, measure, rounds):
    prefixes = contestants(box)
    samples = {name: [] for name in prefixes}
    for _ in range(rounds + 1):
        for name, prefix in prefixes.items():
            samples[name].append(measure(box, prefix, name))
    medians = {name: statistics.median(values[1:]) for name, values in samples.items()}
    figures = "".join(f"{value:10.0f}" for value in medians.values())
    print(f"{title:34}{unit:6}{figures}{medians['stockade'] / medians['srt']:10.2f}", flush=True)


def start_up(box, prefix, _, **options):
    began = time.perf_counter()
    ok(box.host(*prefix, "true", **options))
    return (time.perf_counter() - began) * 1000


def curl(box, prefix, options, path, figure):
    url = f"http://api.test/{path}"
    output = ok(box.host(*prefix, "curl", "-fsS", *options, "-o", "/dev/null", "-w", figure, url))
    return statistics.median(map(float, output.split()))


def download(*options):
    return lambda box, prefix, _: curl(box, prefix, options, "large", "%{speed_download}") / 1e6


def connection(*options):
    options = (*options, "-H", "Connection: close")
    path = f"empty?[1-{CONNECTIONS}]"
    return lambda box, prefix, _: curl(box, prefix, options, path, "%{time_total} ") * 1e6


def in_large_tree(box, prefix, name):
    """200,000 files in 20,000 folders, four fifths of them in node_modules."""
    tree = box.base / "large"
    if not tree.exists():
        for number in range(20_000):
            top = "src" if number % 5 == 0 else "node_modules"
            folder = tree / top / f"part{number // 100}" / f"folder{number}"
            folder.mkdir(parents=True)
            for file in range(10):
                (folder / f"file{file}.js").touch()
        system.run("chown", "-R", f"{box.uid}:{box.uid}", tree)
        box.git("init", cwd=tree)
    return start_up(box, prefix, name, cwd=tree)


def measures(user, root):
    yield "start-up", "ms", user, start_up, 21
    yield "start-up, as root", "ms", root, start_up, 21
    yield "start-up, large tree", "ms", user, in_large_tree, 11
    yield "download, CONNECT", "MB/s", user, download("--proxytunnel"), 3
    yield "download, plain HTTP", "MB/s", user, download(), 3
    yield "connection, CONNECT", "us", user, connection("--proxytunnel"), 3


def main(chosen):
    system.isolate()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        os.chmod(scratch, 0o755)
        system.run("mount", "--bind", scratch, "/srv")
        site = Path("/srv")
        network = Network(site)
        (site / "empty").touch()
        (site / "large").touch()
        os.truncate(site / "large", 2**30)
        (site / "nginx.conf").write_text(NGINX.format(site))
        with system.in_network(network.far):
            nginx = subprocess.Popen(["/usr/sbin/nginx", "-c", site / "nginx.conf"])
        try:
            probe = ["curl", "-s", "--noproxy", "*", f"http://{FAR['api.test']}/empty"]
            system.until(lambda: subprocess.run(probe).returncode == 0)
            user, root = (Box(Path(tempfile.mkdtemp(dir=site)), uid) for uid in (USER, 0))
            print(f"{os.cpu_count()} cores, Linux {platform.release()}, medians")
            print(f"{'':40}{'stockade':>10}{'srt':>10}{'none':>10}{'ratio':>10}")
            more = benchmark_network.measures(user, root, network)  # it starts servers as it goes
            for measure in itertools.chain(measures(user, root), more):
                if not chosen or any(word in measure[0] for word in chosen):
                    compare(*measure)
            if not chosen or "graph" in chosen:
                benchmark_graph.report(Box(Path(tempfile.mkdtemp(dir=site)), USER))
        finally:
            nginx.terminate()
            nginx.wait()


if __name__ == "__main__":
    main(sys.argv[1:])
