"""Each kind of isolation beside the default, and beside the same program started bare."""

import statistics
import subprocess
import time
from pathlib import Path

from bench.local import project, start_up
from support import system, tiers, world
from support.box import STOCKADE, ok

_DOWNLOAD = "curl -sf -o /dev/null -w '%{speed_download}' http://api.test/tier"
_BUILD = (
    "rm -rf out; mkdir out; a=$(date +%s%N); make -s -j2; echo $((($(date +%s%N) - a) / 1000000))"
)


def _bare_qemu(box):
    """With a live run's own arguments, boot files and folders. It ends once its guest listens."""
    [holder] = box.holders()
    [qemu] = (pid for pid, (_, name) in system.descendants(holder).items() if "qemu" in name)
    words, root = Path(f"/proc/{qemu}/cmdline").read_text().split("\0")[:-1], f"/proc/{qemu}/root"
    words = [
        w.replace("path=/", f"path={root}/").replace("file:/dev/stdout", "stdio") for w in words
    ]
    words = [root + w if w.startswith("/run/") else w for w in words]

    def boot():
        began = time.perf_counter()
        process = box.start(*words, stdin=subprocess.PIPE)
        next(line for line in process.stdout if "stockade-guest" in line)
        took = time.perf_counter() - began
        process.kill(), process.wait()
        return took * 1000

    return boot


def report(box, hosts):
    (hosts.folder / "tier").write_bytes(bytes(100_000_000))
    top = project(box)
    print(
        f"{'':12}{'start, ms':>11}{'bare':>9}{'added, to a start':>19}{'build, ms':>11}{'MB/s':>8}"
    )
    with world.nginx(hosts, 80):
        for kind, rounds in (("namespaces", 9), ("gvisor", 9), ("vm", 3)):
            flags = (*tiers.use(box, kind), "--allow-host", "api.test")
            box.detach(*flags, cwd=top)
            runsc = ("runsc", "--rootless", "--ignore-cgroups", "--network=host", "do")
            bare = {"namespaces": lambda: 0, "gvisor": lambda: start_up(box, runsc, None)}.get(kind)  # noqa: B023
            bare, plain = bare or _bare_qemu(box), (STOCKADE, "run")
            turns = [
                (start_up(box, (*plain, *flags), None), bare(), start_up(box, plain, None))
                for _ in range(rounds)
            ]
            ours, theirs, _ = map(statistics.median, zip(*turns, strict=True))
            added = statistics.median((a - b) / c for a, b, c in turns)
            build, rate = (
                statistics.median(
                    float(ok(box.stockade("exec", "work", "-c", line))) for _ in range(3)
                )
                for line in (_BUILD, _DOWNLOAD)
            )
            ok(box.stockade("stop", "work"))
            print(f"{kind:12}{ours:11.0f}{theirs:9.0f}{added:19.2f}{build:11.0f}{rate / 1e6:8.0f}")
