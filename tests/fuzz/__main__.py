"""Runs targets under libFuzzer, one process at a time: FOLDER SECONDS [TARGET...]."""

import ctypes
import os
import re
import sys
import tempfile
from functools import partial
from pathlib import Path

import atheris

from fuzz import mutation, targets

_CAPS = ("-timeout=10", "-rss_limit_mb=1024", f"-max_len={mutation.LONGEST}", "-len_control=0")


def fuzz(target, folder, seconds):
    for number, seed in enumerate(target.seeds):
        (folder / "corpus" / f"seed-{number}").write_bytes(seed)
    options = (f"-max_total_time={seconds}", f"-artifact_prefix={folder}/", "-print_final_stats=1")
    # `Mutate` is looked up late, because `Fuzz` replaces it.
    mutate = partial(mutation.mutate, lambda *given: atheris.Mutate(*given), target.seeds)
    argv = [sys.argv[0], *_CAPS, *options, str(folder / "corpus")]
    atheris.Setup(argv, lambda data: target.check(data) and None, custom_mutator=mutate)
    atheris.Fuzz()


def passes(name, target, folder, seconds):
    """libFuzzer ends its process, so each target gets one, and a scratch folder that we remove."""
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    with open(folder / "log", "w+", errors="replace") as log, tempfile.TemporaryDirectory() as tmp:
        if not (child := os.fork()):
            for stream in (1, 2):
                os.dup2(log.fileno(), stream)
            tempfile.tempdir = tmp
            try:
                fuzz(target, folder, seconds)
            finally:
                ctypes.CDLL(None).exit(1)  # libFuzzer saves the input in an exit handler
        _, status, usage = os.wait4(child, 0)
        log.seek(0)
        runs = re.findall(r"number_of_executed_units: (\d+)", log.read()) or ["?"]
    verdict = f"FAILED, see {log.name}" if status else "ok"
    spent = usage.ru_utime + usage.ru_stime
    print(f"{name:16} {runs[-1]:>9} runs {spent:5.0f} CPU seconds  {verdict}", flush=True)
    return not status


def main(folder, seconds, *names):
    with atheris.instrument_imports(include=["stockade"]):
        known = targets()
    if set(names) - known.keys() or not re.fullmatch("[1-9][0-9]*", seconds):
        sys.exit(f"Give a whole number of seconds, and targets from: {', '.join(known)}")
    results = [passes(name, known[name], Path(folder, name), seconds) for name in names or known]
    sys.exit(not all(results))


main(*sys.argv[1:])
