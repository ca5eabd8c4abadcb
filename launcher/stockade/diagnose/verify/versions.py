"""A command of `verify`'s. It prints where each tool is and what it says, as JSON.

It runs as `python -IS -c SOURCE QUESTION...`, where a question is such as `node --version`.
"""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

_SECONDS = 30


def ask(question: str) -> tuple[str, str]:
    """It has said nothing if it failed."""
    path = shutil.which(question.split()[0]) or ""
    try:
        done = subprocess.run(question.split(), input=b"", capture_output=True, timeout=_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return path, ""
    said = b"" if done.returncode else done.stdout + done.stderr
    return path, said[:1000].decode(errors="replace")


if __name__ == "__main__":
    json.dump(list(ThreadPoolExecutor().map(ask, sys.argv[1:])), sys.stdout)
