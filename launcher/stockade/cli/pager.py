"""Shows long output as git would: through the user's pager, on a terminal."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress

from stockade.git import preferences
from stockade.git.command import Git
from stockade.host.untrusted import Untrusted
from stockade.state.folder import State


def show(parts: Iterable[bytes], workspace: str, state: State) -> None:
    untrusted = Untrusted({*state.writable.load(), workspace})
    # A pager's name must not lead to a program that a sandbox put on PATH.
    env = {"LESS": "FRX", "LV": "-c"} | os.environ | {"PATH": untrusted.search_path()}
    line = preferences.pager(Git(untrusted.program)) if sys.stdout.isatty() else ""
    usable = env.get("TERM", "dumb") != "dumb" and shutil.which("less", path=env["PATH"])
    if not line or (line == "less" and not usable):
        sys.stdout.flush()
        sys.stdout.buffer.writelines(parts)
        return
    with (
        suppress(BrokenPipeError),
        subprocess.Popen(line, shell=True, stdin=subprocess.PIPE, env=env, cwd="/") as pager,
    ):
        assert pager.stdin
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the pager's
        pager.stdin.writelines(parts)
