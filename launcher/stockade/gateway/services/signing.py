"""Signs commits and tags with the user's own program and key.

An SSH signature is bound to the namespace `git`, so it proves nothing to a server that asks for a
log-in. Neither kind is made for anything but a commit or a tag.
"""

import os
import subprocess
import tempfile
import threading
from functools import cached_property

from stockade.gateway.journal import Journal
from stockade.git import signatures
from stockade.host.git_programs import Signer
from stockade.policy.model import Origin
from stockade.state import events

_SECONDS = 120  # a person may have to touch a key, or type in a window


class Signing:
    """One signature at a time. A failure is a ValueError."""

    def __init__(self, signer: Signer, rule: Origin, journal: Journal, folder: str) -> None:
        self._signer, self._rule, self._journal, self._folder = signer, rule, journal, folder
        self._lock = threading.Lock()

    def sign(self, payload: bytes) -> bytes:
        kind = signatures.kind_of(payload)
        with self._lock:
            if self._signer.format == "ssh":
                signature = self._by_ssh(payload)
            else:
                signature = self._run(self._signer.program, "-bsau", self._signer.key, data=payload)
        if not signature.startswith(b"-----BEGIN "):
            raise ValueError(f"{self._signer.program} made no signature")
        name = signatures.signed_id(payload, signature)
        self._journal.write(events.Signature(kind, name, str(self._rule)))
        return signature

    @cached_property
    def public_key(self) -> bytes:
        """For gpg, which verifies only with a key in its ring."""
        if self._signer.format == "ssh":
            return b""
        options = ("--export", "--export-options", "export-minimal")
        with self._lock:
            return self._run(self._signer.program, *options, "--", self._signer.key.rstrip("!"))

    def _by_ssh(self, payload: bytes) -> bytes:
        """With files, as git does it, since a password manager's program expects that."""
        key = self._signer.key
        if self._signer.key_command:
            key = self._run(*self._signer.key_command).decode(errors="replace").partition("\n")[0]
            if not key.startswith(("key::", "ssh-")):
                raise ValueError("gpg.ssh.defaultKeyCommand named no key")
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            if key.startswith(("key::", "ssh-")):
                with open(f"{folder}/key", "x", opener=_private) as public:
                    public.write(key.removeprefix("key::"))
                key = public.name
            with open(path := f"{folder}/payload", "xb") as file:
                file.write(payload)
            arguments = ("-Y", "sign", "-n", "git", "-f", os.path.expanduser(key), path)
            self._run(self._signer.program, *arguments)
            try:
                with open(f"{path}.sig", "rb") as signature:
                    return signature.read()
            except FileNotFoundError:
                return b""

    def _run(self, *argv: str, data: bytes = b"") -> bytes:
        # The terminal's keys go to the sandbox, so no passphrase may be asked for there.
        env = {**os.environ, "PATH": self._signer.search_path, "GPG_TTY": os.devnull}
        try:
            done = subprocess.run(
                argv, input=data, capture_output=True, cwd="/", env=env, timeout=_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise ValueError(f"{argv[0]} did not finish in {_SECONDS} seconds") from None
        except OSError as error:
            raise ValueError(f"{argv[0]} did not start: {error.strerror}") from None
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split())[:500]
            hint = "if the key has a passphrase, unlock it outside first"
            raise ValueError(f"{os.path.basename(argv[0])} failed: {said}; {hint}")
        return done.stdout


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
