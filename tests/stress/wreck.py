"""Inside a sandbox: damages files of the project and of its git directory at random. SEED COUNT"""

import os
import random
import shutil
import socket
import sys
import time
from contextlib import suppress

choose = random.Random(sys.argv[1])
NAMES = (b"\xff\xfe", b"a\nb", b" missing", b"-x", b"HEAD", b".git", b"index", b"config", b"*")
ABSENT = (
    *("shallow", "packed-refs", "reftable", "MERGE_HEAD", "sequencer/todo", "info/sparse-checkout"),
    *("rebase-merge/git-rebase-todo", "logs/refs/stash", "refs/replace/1", "sharedindex.1"),
    *("objects/pack/pack-1.pack", "objects/pack/pack-1.idx", "objects/info/commit-graph"),
    *("objects/pack/multi-pack-index", "modules/m/HEAD", "worktrees/w/gitdir", "lfs/objects/a/b/c"),
)
NEW = ("x/.git", "x/.git/HEAD", "x/.git/commondir", "x/.git/config", ".env.x", "x/.claude", ".idea")


def place():
    found = sorted(
        os.path.join(top, name)
        for top, folders, files in os.walk(b".")
        for name in (*folders, *files)
        if not name.endswith(b".sample")
    )
    absent = [os.fsencode(path) for path in (*(f".git/{name}" for name in ABSENT), *NEW)]
    beside = os.path.join(os.path.dirname(choose.choice(found)), choose.choice(NAMES))
    return choose.choice([choose.choice(found)] * 2 + [choose.choice(absent), beside])


def clear(path):
    os.makedirs(os.path.dirname(path) or b".", exist_ok=True)
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


def read(path):
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return file.read(1 << 16) or b""


def write(path, content):
    clear(path)
    with open(path, "wb") as file:
        file.write(content)


def flip(path):
    content = bytearray(read(path) or b"x")
    content[choose.randrange(len(content))] ^= 1 << choose.randrange(8)
    write(path, content)


def text():
    words = (b"ref: refs/heads/\xff", b"gitdir: .", b"..", b"1" * 40, b"[include]\npath = config")
    return choose.choice((b"", choose.randbytes(99), *words)) + choose.choice((b"", b"\n", b"\0"))


def sparse(path):
    write(path, b"")
    os.truncate(path, 70 << 20)


DAMAGE = (
    clear,
    flip,
    sparse,
    lambda path: write(path, text()),
    lambda path: write(path, read(path) + text()),
    lambda path: write(path, read(path)[: choose.randrange(40)]),
    lambda path: write(path, read(place())),
    lambda path: (clear(path), os.mkdir(path)),
    lambda path: (clear(path), os.mkfifo(path)),
    lambda path: (clear(path), socket.socket(socket.AF_UNIX).bind(path)),
    lambda path: (clear(path), os.link(place(), path)),
    lambda path: (clear(path), os.symlink(choose.choice((".", "/dev/zero", "x" * 300)), path)),
    lambda path: (clear(path), os.symlink(os.path.basename(path), path)),
    lambda path: os.rename(path, place()),
    lambda path: os.chmod(path, choose.choice((0, 0o100, 0o400, 0o7777))),
    lambda path: os.utime(path, (0, choose.choice((-1, 2**33)))),
)

for _ in range(int(sys.argv[2])):
    with suppress(OSError, IndexError):
        path, damage = place(), choose.choice(DAMAGE)
        damage(path)
        print(DAMAGE.index(damage), path, flush=True)
    time.sleep(choose.choice((0, 0, 0.03)))
