"""Each kind of isolation beside the default, and beside the same program started bare."""

import json
import os
import shlex
import statistics
import subprocess
import sys
import time
from pathlib import Path

from bench.local import project, start_up
from stockade.sandbox import inside
from support import system, tiers, world
from support.box import STOCKADE, ok

_DOWNLOAD = "curl -sf -o /dev/null -w '%{speed_download}' http://api.test/tier"
_BUILD = (
    "rm -rf out; mkdir out; a=$(date +%s%N); make -s -j2; echo $((($(date +%s%N) - a) / 1000000))"
)


def _live(box, name):
    """The arguments of the live run's program of that name, and its root."""
    [holder] = box.holders()
    pid = min(pid for pid, (_, own) in system.descendants(holder).items() if own.startswith(name))
    return Path(f"/proc/{pid}/cmdline").read_text().split("\0")[:-1], f"/proc/{pid}/root"


def _bare_gvisor(box, command):
    """With a live run's options and settings, on this machine's own root."""
    words, root = _live(box, "runsc")
    config = json.loads(Path(root + "/run/stockade/gvisor/config.json").read_text())
    config["process"]["args"] = command
    config["mounts"] = [mount for mount in config["mounts"] if mount["type"] != "bind"]
    bundle = box.write(box.outside / "bundle/config.json", json.dumps(config)).parent
    words = [word.replace("/run/stockade/gvisor", str(bundle)) for word in words[1:]]
    return start_up(box, ("runsc", *words), None, ())


def _bare_vm(box, command):
    """With a live run's arguments, boot files and folders, but not its snapshot.

    It ends once the command has printed.
    """
    words, root = _live(box, "qemu")
    ours = shlex.join(inside.GUEST).encode()
    initrd = Path(root + words[words.index("-initrd") + 1]).read_bytes()
    assert ours in initrd
    initrd = initrd.replace(ours, shlex.join(command).encode().ljust(len(ours)))
    words[words.index("-initrd") + 1] = str(box.write(box.outside / "initrd", initrd))
    words = [root + word if word.startswith("/run/") else word for word in words]
    if "-incoming" in words:
        del words[-2:]
    began = time.perf_counter()
    process = box.start(
        *(word.replace("path=/", f"path={root}/") for word in words), stdin=subprocess.PIPE
    )
    next(line for line in process.stdout if line.strip() == "42")
    took = time.perf_counter() - began
    process.kill(), process.wait()
    return took * 1000


def report(box, hosts):
    (hosts.folder / "tier").write_bytes(bytes(100_000_000))
    top, plain = project(box), (STOCKADE, "run")
    titles = ("start, ms", "bare", "with Python", "added starts", "build, ms", "MB/s")
    print(f"{'':12}" + "".join(f"{title:>14}" for title in titles))
    kinds = (("namespaces", 9, lambda *_: 0), ("gvisor", 9, _bare_gvisor), ("vm", 3, _bare_vm))
    with world.nginx(hosts, 80):
        for kind, rounds, bare in kinds:
            flags = (*tiers.use(box, kind), "--allow-host", "api.test")
            box.detach(*flags, cwd=top)
            turns = [
                (
                    start_up(box, (*plain, *flags), None),
                    bare(box, ["/bin/echo", "42"]),
                    bare(box, [os.path.realpath(sys.executable), "-IS", "-c", "print(42)"]),
                    start_up(box, plain, None),
                )
                for _ in range(rounds)
            ]
            *starts, _ = map(statistics.median, zip(*turns, strict=True))
            added = statistics.median((ours - theirs) / usual for ours, theirs, _, usual in turns)
            build, rate = (
                statistics.median(
                    float(ok(box.stockade("exec", "work", "-c", line))) for _ in range(3)
                )
                for line in (_BUILD, _DOWNLOAD)
            )
            ok(box.stockade("stop", "work"))
            starts = "".join(f"{each:14.0f}" for each in starts)
            print(f"{kind:12}{starts}{added:14.2f}{build:14.0f}{rate / 1e6:14.0f}")
