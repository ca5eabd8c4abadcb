"""Packs a scene, and restores it with all that a copy can keep: times, xattrs and whiteouts.

A copy cannot keep inode numbers or ctimes. Layers record both, so those alone are stamped anew.
"""

import json
import time

from release.scene import BASE
from support import system

_TAR = ("tar", "--xattrs", "--xattrs-include=user.*", "--numeric-owner", "-C", BASE)
_FACTS = BASE / "stamps.json"


def _stamp(path):
    status = path.lstat()
    return [status.st_mode, status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns]


def pack(box, file):
    facts = {}
    for record in box.state.glob("runs/*/held/*/layer.json"):
        layer, files = json.loads(record.read_text()), record.with_name("files")
        target = BASE / layer["target"]
        facts[str(record)] = {
            "current": [n for n, stamp in layer["before"].items() if _stamp(target / n) == stamp],
            "written": [str(p) for p in files.rglob("*") if _stamp(p)[4] > layer["made"]],
        }
    _FACTS.write_text(json.dumps(facts))
    options = ("--format=posix", "--pax-option=delete=atime,delete=ctime", "--sort=name")
    system.run(*_TAR, *options, "-cJf", file, ".")


def restore(box, file):
    system.run(*_TAR, "-xpf", file)
    system.run("chown", "-hR", f"{box.uid}:{box.uid}", BASE)
    for name, facts in json.loads(_FACTS.read_text()).items():
        record = BASE / name
        layer = json.loads(record.read_text())
        for each in facts["current"]:
            layer["before"][each][3:] = _stamp(BASE / layer["target"] / each)[3:]
        if layer["made"]:
            # What the sandbox wrote is newer than the layer, and nothing else is.
            layer["made"] = time.time_ns()
            time.sleep(0.02)  # the filesystem's clock moves in ticks
            system.run("chown", "-h", box.uid, *facts["written"])
        record.write_text(json.dumps(layer))
