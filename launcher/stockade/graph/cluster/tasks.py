"""What runs in Ray's workers. They have threads and Ray's token, so a fresh process does the work.

A task returns bytes or text, and raises nothing of its own.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress

from stockade.version import __version__


def fault(version: str) -> str:
    """Why this node may not run an agent, or nothing."""
    if os.environ.get("RAY_AUTH_MODE", "").lower() != "token":
        return f"Ray on {os.uname().nodename} was not started with RAY_AUTH_MODE=token"
    if version != __version__:
        return f"{os.uname().nodename} has Stockade {__version__}, and this machine has {version}"
    return ""


def _private() -> list[str]:
    """Ray's token, and its folders of sockets and logs."""
    temporary = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    paths = [os.path.expanduser("~/.ray"), os.path.join(temporary, "ray")]
    paths += filter(None, [os.environ.get("RAY_AUTH_TOKEN_PATH")])
    sockets = (word.partition("=")[2] for word in sys.argv if word.startswith("--raylet-name="))
    paths += (os.path.dirname(os.path.dirname(path)) for path in sockets)
    return [os.path.abspath(path) for path in paths]


def run_agent(version: str, order: bytes, files: bytes) -> bytes | str:
    """The reply, or why there is none."""
    if why := fault(version):
        return why
    with ExitStack() as stack:
        given = [stack.enter_context(open(os.memfd_create("agent"), "w+b")) for _ in range(4)]
        for file, content in zip(given, (order, files), strict=False):
            file.write(content)
            file.seek(0)
        *passed, errors = given
        numbers = [file.fileno() for file in passed]
        module = ("-P", "-m", "stockade.graph.cluster.node")
        process = subprocess.Popen(
            [sys.executable, *module, *map(str, numbers), *_private()],
            cwd="/",
            env={name: value for name, value in os.environ.items() if not name.startswith("RAY_")},
            stdin=subprocess.PIPE,  # it closes when this task is cancelled or its worker dies
            stdout=errors,
            stderr=errors,
            pass_fds=numbers,
            start_new_session=True,
        )
        with process:
            while process.poll() is None:
                # In steps, since Ray's cancellation is noticed only between Python's statements.
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.2)
        answer = errors if process.returncode else passed[-1]
        answer.seek(0)
        if not process.returncode:
            return answer.read()
        said = answer.read()[-2000:].decode(errors="replace").strip()
        return f"on {os.uname().nodename}: {said or f'its launcher died ({process.returncode})'}"
