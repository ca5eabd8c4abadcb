"""Hands each request for one of git's services to the part that serves it."""

import socket
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache, partial

from stockade.gateway import SERVICES
from stockade.gateway.admit import Admission
from stockade.gateway.client import forge, ssh
from stockade.gateway.inspect import bodies, gitgate
from stockade.gateway.inspect.pipeline import Pipeline
from stockade.gateway.messages import Headers, Request, Response
from stockade.gateway.protocols import http1, lfs
from stockade.gateway.protocols.http1 import RequestHead, ResponseHead, Writer
from stockade.gateway.rules.decide import Decision, Target
from stockade.gateway.services import lfs as large_files
from stockade.gateway.services.frames import Frames
from stockade.gateway.services.signing import Signing
from stockade.gateway.services.ssh import Gate
from stockade.gateway.transport.http1 import Reader, send_error, send_last
from stockade.git import signatures, ssh_commands
from stockade.host.git_programs import Signer, SshClient
from stockade.policy.model import Policy, Remote

_SIGNING = Target("git", "signing", 0)
_AT_ONCE = threading.Semaphore(16)  # what is to be signed is read in memory
_TOKEN_SECONDS = 20  # for which the answer of git-lfs-authenticate is used again


class Services:
    """A run's. It has a pipeline if it has a `git` entry."""

    def __init__(
        self,
        policy: Policy,
        programs: tuple[Signer | None, SshClient | None],
        admission: Admission,
        pipeline: Pipeline | None,
        folder: str,
    ) -> None:
        (signer, client), gateway = programs, policy.gateway
        self._admission, self._pipeline = admission, pipeline
        self._locked = "network.allow" in policy.managed.locks
        self._signing = signer and Signing(
            signer, gateway.signing.origin, admission.journal, folder
        )
        self._servers = [
            ssh.Server(remote, client, admission, locked=self._locked)
            for remote in gateway.git
            if remote.ssh and client
        ]
        self._lfs = large_files.Server(pipeline) if pipeline else None
        self._gate = Gate(self._servers, pipeline, self._lfs_address) if pipeline else None
        if pipeline:
            pipeline.forges = self
        self._endpoint = lru_cache(64)(lambda server, operation, _: server.lfs_endpoint(operation))

    def serve(self, client: socket.socket, request: RequestHead, reader: Reader) -> None:
        service, _, rest = request.target.decode().split("/", 2)[2].partition("/")
        method, body = request.method.decode(), reader.body()
        try:
            if service == "sign" and self._signing:
                with _AT_ONCE:
                    self._sign(client, partial(self._signing.sign, _payload(body)))
            elif service == "public-key" and (signing := self._signing):
                self._sign(client, lambda: signing.public_key)
            elif service == "ssh" and self._gate and self._servers:
                self._gate.serve(client, bodies.whole(body, ssh_commands.MAX_BYTES))
            elif service == "object" and self._lfs:
                with self._lfs.transfer(method, rest, body) as response:
                    _send(client, response)
            elif service == "lfs" and method == "POST":
                send_last(client, self._lfs_over_ssh(rest, body))
            else:
                raise ValueError("this run has no such service")
        except ValueError as error:
            target = _SIGNING if service == "sign" else Target("git", "-", 0)
            refusal = self._admission.journal.refuse(target, Decision(False, str(error)))
            send_error(client, 403, f"refused {refusal}")

    def _sign(self, client: socket.socket, make: Callable[[], bytes]) -> None:
        frames = Frames(client)
        try:
            frames.output(make())
        except ValueError as error:
            # Git drops what gpg says, so the user must find it among the run's refusals.
            self._admission.journal.connect(_SIGNING, Decision(False, str(error)))
            frames.end(1, f"Stockade could not sign: {error}")
        else:
            frames.end()

    def _caller(self, remote: Remote, credential: str | None = None) -> forge.Caller:
        assert self._pipeline
        admission = forge.for_storage(self._admission, remote.host, locked=self._locked)
        return forge.Caller(admission, self._pipeline.trust, credential)

    def _lfs_address(self, remote: Remote) -> str:
        return f"{SERVICES}lfs/{[server.remote for server in self._servers].index(remote)}"

    def _lfs_over_ssh(self, path: str, body: Iterable[bytes]) -> Response:
        number, _, call = path.partition("/")
        server = {str(n): each for n, each in enumerate(self._servers)}.get(number)
        if not server or not self._lfs or call not in (lfs.BATCH, lfs.LOCKS):
            raise ValueError("of Git LFS, only fetching and pushing are allowed")

        def endpoint(operation: str) -> lfs.Action:
            period = time.monotonic() // _TOKEN_SECONDS
            return self._endpoint(server, operation, period)  # type: ignore[no-any-return]

        remotes = [each.remote for each in self._servers if server.remote.is_same(each.remote)]
        client = forge.LargeFiles(self._caller(server.remote), endpoint)
        return self._lfs.answer(large_files.Repository(remotes, server.target, client), call, body)

    def includes(self, visit: gitgate.Visit, old: str, tips: list[str]) -> bool:
        caller = self._caller(visit.remotes[0], visit.credential)
        return caller.includes(visit.repository, visit.login, old, tips)

    def large_files(self, visit: gitgate.Visit, call: str, body: Iterable[bytes]) -> Response:
        assert self._lfs
        endpoint = lfs.Action(f"{visit.repository}/info/lfs", visit.login, {})
        caller = self._caller(visit.remotes[0], visit.credential)
        client = forge.LargeFiles(caller, lambda _: endpoint)
        repository = large_files.Repository(visit.remotes, visit.target, client)
        return self._lfs.answer(repository, call, body)

    def download_only(self, request: Request) -> Request | None:
        """If it is a batch that fetches, the same written anew, so no server reads it otherwise."""
        if request.method != "POST" or "?" in request.path or not request.path.endswith(lfs.BATCH):
            return None
        batch = lfs.read_batch(bodies.whole(request.body or (), lfs.MAX_BYTES))
        body, headers = lfs.write_batch(batch), request.headers.without(b"content-encoding")
        headers = headers.with_only(b"content-type", lfs.MEDIA_TYPE)
        headers = headers.with_only(b"content-length", b"%d" % len(body))
        anew = request._replace(headers=headers, body=[body])
        return anew if batch.operation == "download" else None


def _payload(body: Iterable[bytes]) -> bytes:
    payload = bodies.whole(body, signatures.MAX_BYTES)
    signatures.kind_of(payload)
    return payload


def _send(client: socket.socket, response: Response) -> None:
    """A download streams, and one that breaks off does not look whole."""
    if isinstance(response.body, list):
        send_last(client, response)
        return
    headers = [*response.headers, (b"Connection", b"close")]
    headers += [http1.CHUNKED] * (not response.headers.get(b"content-length"))
    writer = Writer(ResponseHead(200, b"OK", b"1.1", Headers(headers)))
    client.sendall(writer.head)
    with suppress(ValueError):
        for part in writer.body(response.body or ()):
            client.sendall(part)
