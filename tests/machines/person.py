"""Inside a guest: an ordinary user's real log-in, by SSH over its loopback."""

import subprocess
from pathlib import Path

HOME = Path("/home/person")
SYSTEMD = Path("/run/systemd/system").exists()
_SSH = (
    "ssh",
    "-q",
    "-o",
    "StrictHostKeyChecking=accept-new",
    "-o",
    "KexAlgorithms=curve25519-sha256",
)


def types(line, status=0):
    """Returns all that it printed."""
    argv = (*_SSH, "person@localhost", f"mkdir -p project && cd project && {{ {line}\n}} 2>&1")
    done = subprocess.run(argv, input="", capture_output=True, text=True, timeout=900)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout
