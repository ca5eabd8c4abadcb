"""Runs one of git's services on a remote, with the user's own ssh, keys and agent.

Every word of the command line comes from the policy or from this file, and none from a sandbox.
"""

import os
import shlex
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from stockade.gateway.admit import Admission
from stockade.gateway.protocols import lfs
from stockade.gateway.rules.decide import Decision, Target
from stockade.gateway.transport import dial
from stockade.git import ancestry, protocol
from stockade.host.git_programs import SshClient
from stockade.policy.hosts import parse_host
from stockade.policy.model import Remote
from stockade.state import events
from stockade.typed import IO

FETCH, PUSH, LFS = "git-upload-pack", "git-receive-pack", "git-lfs-authenticate"
_CHUNK = 256 * 1024
_SECONDS = 30
_AT_ONCE = threading.Semaphore(32)
# Nothing is forwarded and nobody is asked, whatever the user's config has for a log-in.
_OPTIONS = (
    *("-a", "-x", "-T", "-oBatchMode=yes", "-oClearAllForwardings=yes", "-oTunnel=no"),
    *("-oPermitLocalCommand=no", "-oRemoteCommand=none", "-oControlMaster=no"),
    *("-oLogLevel=ERROR", f"-oConnectTimeout={_SECONDS}", "-oSendEnv=GIT_PROTOCOL"),
)


class Session:
    """A running service."""

    def __init__(self, process: "subprocess.Popen[bytes]", errors: IO[bytes]) -> None:
        assert process.stdin and process.stdout
        self._process, self._errors = process, errors
        self._input, self._output = process.stdin, process.stdout
        self.sent = self.received = 0

    def send(self, data: bytes) -> None:
        self._input.write(data)
        self._input.flush()
        self.sent += len(data)

    def send_all(self, parts: Iterable[bytes]) -> None:
        """If the server stops reading, its output says why."""
        with suppress(OSError, ValueError):
            for part in parts:
                self.send(part)
        self.end_input()

    def end_input(self) -> None:
        with suppress(OSError):
            self._input.close()

    def read(self, size: int) -> bytes:
        self.received += len(data := self._output.read(size))
        return data

    def output(self) -> Iterator[bytes]:
        while data := self._output.read1(_CHUNK):  # type: ignore[attr-defined]
            self.received += len(data)
            yield data

    def advertisement(self) -> bytes:
        """EOFError if the service did not start."""
        return protocol.read_list(self.read, protocol.MAX_ADVERTISEMENT)

    def stop(self) -> None:
        self._process.kill()

    def result(self) -> tuple[int, str]:
        """The exit status, and what ssh or the server complained of."""
        self.end_input()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS)
        self.stop()
        status = self._process.wait()
        words = os.pread(self._errors.fileno(), 16384, 0).decode(errors="replace")
        return (status if status >= 0 else 255), words


class Server:
    """One remote. With `locked`, an alias may lead only to a host that the rules allow."""

    def __init__(
        self, remote: Remote, client: SshClient, admission: Admission, *, locked: bool
    ) -> None:
        assert remote.ssh
        self.remote, self.address, self._client = remote, remote.ssh, client
        self._admission, self._journal, self._locked = admission, admission.journal, locked
        self.target = Target("ssh", parse_host(remote.host.host), remote.host.ports[0])
        self.allowed = Decision(True, f"allowed by {remote.host.origin}", remote.host)
        self._env = {**os.environ, "PATH": client.search_path, "GIT_PROTOCOL": ""}

    def _argv(self, *options: str) -> list[str]:
        port = ["-p", str(self.address.port)] if self.address.port else []
        return [*self._client.argv, *_OPTIONS, *options, *port, "--", self.address.destination]

    def _leads_to(self) -> dict[str, str]:
        """The user's config may give the name another meaning."""
        try:
            done = subprocess.run(
                self._argv("-G"),
                input=b"",
                capture_output=True,
                cwd="/",
                env=self._env,
                timeout=_SECONDS,
                start_new_session=True,
            )
        except (OSError, subprocess.TimeoutExpired):
            raise self._journal.unreachable(self.target, "ssh did not start") from None
        lines = done.stdout.decode(errors="replace").splitlines()
        found = dict(line.partition(" ")[::2] for line in lines)
        if done.returncode or "hostname" not in found or not found.get("port", "").isdecimal():
            said = " ".join(done.stderr.decode(errors="replace").split())[:300]
            raise self._journal.unreachable(self.target, f"'ssh -G' failed: {said}")
        return found

    def _refusal(self) -> Decision | None:
        """The host's key proves whom ssh has reached, so a second lookup cannot mislead it."""
        judge, (_, named, port) = self._admission.judge, self.target
        if denial := judge.denial(named, port):
            return denial
        config = self._leads_to()
        try:
            host, port = parse_host(config["hostname"]), int(config["port"])
            if denial := judge.denial(host, port):
                return denial
            if self._locked and (host, port) != self.target[1:] and not judge.allowing(host, port):
                return Decision(False, f"ssh's config leads it to {host}, which no rule allows")
            direct = isinstance(host, str) and not config.keys() & {"proxyjump", "proxycommand"}
            addresses = dial.resolve(str(host)) if direct else []
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", "") or str(error)
            raise self._journal.unreachable(self.target, reason) from None
        return next(filter(None, (judge.denial(address, port) for address in addresses)), None)

    def log(self, service: str, decision: Decision) -> None:
        self._journal.request(self.target, decision, service, self.address.path, None, None)

    @contextmanager
    def run(self, service: str, *words: str, version: str = "") -> Iterator[Session]:
        """Raises Refused or Unreachable."""
        path = self.address.path  # it holds no quote
        command = shlex.join((service, path, *words)) if words else f"{service} '{path}'"
        with ExitStack() as stack:
            if not _AT_ONCE.acquire(timeout=2 * _SECONDS):
                raise self._journal.refuse(self.target, Decision(False, "too many are open"))
            stack.callback(_AT_ONCE.release)
            if refusal := self._refusal():
                raise self._journal.refuse(self.target, refusal)
            self._journal.connect(self.target, self.allowed)
            errors = stack.enter_context(tempfile.TemporaryFile(dir="/tmp"))
            process = subprocess.Popen(
                [*self._argv(), command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                cwd="/",
                env=self._env | {"GIT_PROTOCOL": version},
            )
            session = Session(process, errors)
            try:
                yield session
            finally:
                session.stop()
                with suppress(OSError), process:  # closes the pipes, and waits
                    pass
                route, host, port = self.target
                closed = events.Close(route, str(host), port, session.sent, session.received)
                self._journal.write(closed)

    def failure(self, session: Session) -> str:
        status, words = session.result()
        return " ".join(words.split())[:1000] or f"ssh ended with status {status}"

    def includes(self, old: str, tips: list[str]) -> bool:
        """Is the first commit among the others or their ancestors?"""
        with self.run(FETCH) as session:
            self.log(FETCH, self.allowed._replace(reason="the gateway looks for a forced push"))
            try:
                session.advertisement()
                session.send(ancestry.question(old, tips))
            except (OSError, EOFError):
                raise ValueError(self.failure(session)) from None
            return ancestry.sends_nothing(session.output())

    def lfs_endpoint(self, operation: str) -> lfs.Action:
        with self.run(LFS, operation) as session:
            self.log(LFS, self.allowed)
            session.end_input()
            answer = session.read(lfs.MAX_BYTES)
            if session.result()[0]:
                raise self._journal.unreachable(self.target, self.failure(session))
        return lfs.read_action(lfs.table(answer))
