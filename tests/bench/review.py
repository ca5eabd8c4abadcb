"""What review mode costs: its start beside a plain run's, and `diff` and `apply` beside git's."""

import itertools
import os
import statistics
import subprocess
import time

from support.box import STOCKADE, ok

ROUNDS = 3


def seconds(box, *argv, **options):
    began = time.perf_counter()
    ok(box.host(*argv, stdout=subprocess.DEVNULL, **options))
    return time.perf_counter() - began


def tracked(box, name, folders):
    """Ten files of twenty lines in each folder, committed and packed."""
    top = box.mkdir(box.base / name)
    stream = ["commit refs/heads/main\ncommitter A <a@example.test> 0 +0000\ndata 0\n"]
    for number, file in itertools.product(range(folders), range(10)):
        text = "".join(f"line {line} of {number} {file}\n" for line in range(20))
        path = f"part{number // 100}/folder{number}/file{file}.js"
        stream.append(f"M 100644 inline {path}\ndata {len(text)}\n{text}\n")
    box.git("init", cwd=top)
    box.git("fast-import", "--quiet", cwd=top, input="".join(stream))
    box.git("reset", "-q", "--hard", cwd=top)
    os.sync()
    return top


def show(title, peer, pairs):
    ours, theirs = (statistics.median(each) * 1000 for each in zip(*pairs, strict=True))
    ratio = statistics.median(one / other for one, other in pairs)
    print(f"{title:36}{'ms':6}{ours:11.0f}{theirs:11.0f}{ratio:11.3f} to {peer}", flush=True)


def start(box):
    top = tracked(box, "tracked", 20_000)
    runs = [(STOCKADE, "run", *flags, "true") for flags in (("--review",), ())]
    pairs = [[seconds(box, *argv, cwd=top) for argv in runs] for _ in range(2 * ROUNDS + 2)]
    show("review: start, 200,000 tracked", "a plain run", pairs[1:])


def diff_and_apply(box):
    top, twin = (tracked(box, name, 2000) for name in ("changed", "twin"))
    diffs, applies = [], []
    for number in range(ROUNDS):
        change = f"git ls-files | xargs sed -i '{number + 9}s/line/changed/'"
        ok(box.sh(change, "--review", cwd=top))
        ok(box.host("sh", "-c", f"{change}; git diff > ../patch", cwd=twin))
        os.sync()
        theirs = seconds(box, "git", "diff", "--stat", "--patch", cwd=twin)
        diffs.append((seconds(box, STOCKADE, "diff", cwd=top), theirs))
        box.git("checkout", ".", cwd=twin)
        os.sync()
        theirs = seconds(box, "git", "apply", "../patch", cwd=twin)
        os.sync()
        applies.append((seconds(box, STOCKADE, "apply", cwd=top), theirs))
        for each in (top, twin):
            box.git("-c", "gc.auto=0", "commit", "-qam", "more", cwd=each)
            box.git("repack", "-qd", cwd=each)
    show("review: diff, 20,000 files", "git diff", diffs)
    show("review: apply, 20,000 files", "git apply", applies)


def report(box):
    start(box)
    diff_and_apply(box)
