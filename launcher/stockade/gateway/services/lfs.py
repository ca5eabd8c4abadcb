"""Git LFS for a gated remote. To the sandbox, the gateway is the server.

It makes each request itself. The server's addresses and tokens stay outside, and the sandbox gets a
ticket for each object. An upload is sent only once it is known to be that object.
"""

import hashlib
import json
import os
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from stockade.gateway import SERVICES
from stockade.gateway.client.forge import LargeFiles, Rejected
from stockade.gateway.inspect import bodies, leaks
from stockade.gateway.inspect.pipeline import Pipeline
from stockade.gateway.journal import Refused, Unreachable
from stockade.gateway.messages import Headers, Response
from stockade.gateway.protocols import lfs
from stockade.gateway.rules.decide import Decision, Target
from stockade.policy.model import Remote
from stockade.state import pushes
from stockade.typed import IO, Any, NamedTuple

_MAX_TICKETS = 4096
_AT_ONCE = threading.Semaphore(16)  # a batch is read in memory


class Repository(NamedTuple):
    """The entries for one, and the client of its LFS server."""

    remotes: list[Remote]
    target: Target
    client: LargeFiles

    @property
    def holds(self) -> bool:
        return any(remote.hold for remote in self.remotes)


class _Ticket(NamedTuple):
    repository: Repository
    operation: str
    object: lfs.Object
    actions: dict[str, lfs.Action]


def _answer(status: int, fields: dict[str, Any]) -> Response:
    headers = [(b"Content-Type", lfs.MEDIA_TYPE)]
    headers += [(b"LFS-Authenticate", b'Basic realm="Git LFS"')] * (status == 401)
    return Response(status, b"", Headers(headers), [json.dumps(fields).encode()])


def _failure(error: Exception) -> Response:
    if isinstance(error, Rejected):
        return _answer(error.status if error.status >= 400 else 502, {"message": str(error)})
    if isinstance(error, Refused):
        return _answer(403, {"message": f"Stockade refused {error}"})
    return _answer(502, {"message": f"Stockade cannot reach the LFS server: {error}"})


class Server:
    """Answers for all of a run's remotes."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._lock, self._holding = pipeline, threading.Lock(), threading.Lock()
        self._tickets: dict[str, _Ticket] = {}
        # git-lfs tries a failed upload again, and heeds a reason only in the answer to its batch.
        self._refused: dict[tuple[Target, lfs.Object], str] = {}

    def _refuse(self, repository: Repository, method: str, why: str) -> Refused:
        decision, path = Decision(False, why), f"{repository.remotes[0].path}.git/info/lfs"
        self._pipeline.journal.request(repository.target, decision, method, path, 403, None)
        return Refused.of("this request", decision)

    def _scan(self, repository: Repository) -> leaks.Scan | None:
        searched = self._pipeline.searches(repository.target)
        return leaks.Scan(self._pipeline.index) if searched else None

    def _remember(self, table: dict[Any, Any], key: object, value: object) -> None:
        with self._lock:
            table[key] = value
            if len(table) > _MAX_TICKETS:
                del table[next(iter(table))]

    def answer(self, repository: Repository, call: str, body: Iterable[bytes]) -> Response:
        """`call` is a batch, or the question which files are locked."""
        with _AT_ONCE:
            return self._answer(repository, call, body)

    def _answer(self, repository: Repository, call: str, body: Iterable[bytes]) -> Response:
        try:
            try:
                text = bodies.whole(body, lfs.MAX_BYTES)
                if scan := self._scan(repository):
                    scan.feed(text)
                asked = lfs.read_batch(text) if call == lfs.BATCH else lfs.restated_locks(text)
            except ValueError as error:
                raise self._refuse(repository, "POST", str(error)) from None
            if isinstance(asked, lfs.Batch):
                return _answer(
                    200, {"transfer": "basic", "objects": self._batch(repository, asked)}
                )
            self._require_pushes(repository)
            return _answer(200, lfs.table(repository.client.locks(asked)))
        except (Rejected, Refused, Unreachable, ValueError) as error:
            return _failure(error)

    def _require_pushes(self, repository: Repository) -> None:
        if not any(remote.push for remote in repository.remotes):
            origin = repository.remotes[0].host.origin
            raise self._refuse(repository, "POST", f"{origin} allows fetching only")

    def _batch(self, repository: Repository, batch: lfs.Batch) -> list[dict[str, Any]]:
        if uploads := batch.operation == "upload":
            self._require_pushes(repository)
        if uploads and repository.holds:  # the server must not even learn the ids
            wanted = lfs.Verdict({"upload": lfs.Action("", Headers(), {})})
            verdicts = {each.oid: wanted for each in batch.objects}
        else:
            verdicts = repository.client.batch(batch)
        answers = []
        for each in batch.objects:
            actions, error = verdicts.get(each.oid, ({}, (404, "the server did not mention it")))
            if uploads and (why := self._refused.pop((repository.target, each), "")):
                error = 403, f"Stockade refused it: {why}"
            answer: dict[str, Any] = {**each._asdict(), "authenticated": True}
            if error:
                answer["error"] = {"code": error[0], "message": error[1]}
            elif action := actions.get(batch.operation):
                ticket = _Ticket(repository, batch.operation, each, actions)
                self._remember(self._tickets, name := os.urandom(16).hex(), ticket)
                address = {"href": f"{SERVICES}object/{name}", **action.expiry}
                answer["actions"] = {batch.operation: address}
            answers.append(answer)
        return answers

    @contextmanager
    def transfer(self, method: str, name: str, body: Iterable[bytes]) -> Iterator[Response]:
        """The body of a download can be read until the block ends."""
        ticket, begun = self._tickets.get(name), False
        try:
            if not ticket or method != {"download": "GET", "upload": "PUT"}[ticket.operation]:
                raise Rejected(404, "Stockade has given out no such address")
            if ticket.operation == "upload":
                self._upload(ticket, body)
                begun = True
                yield _answer(200, {})
                return
            with ticket.repository.client.download(ticket.actions["download"]) as (head, data):
                names = (b"content-length", b"content-encoding")
                headers = Headers((n, head.headers.get(n)) for n in names if head.headers.get(n))
                begun = True
                yield Response(200, b"OK", headers, data)
        except (Rejected, Refused, Unreachable, ValueError) as error:
            if begun:
                raise
            yield _failure(error)

    def _upload(self, ticket: _Ticket, body: Iterable[bytes]) -> None:
        repository, _, each, actions = ticket
        folder = self._pipeline.secrets.folder
        with tempfile.SpooledTemporaryFile(leaks.WINDOW, dir=folder) as file:
            try:
                self._take(ticket, body, file)
                if repository.holds:
                    with self._holding:
                        pushes.hold_large_file(folder, each.oid, each.size, bodies.replay(file))
                    return
            except ValueError as error:
                self._remember(self._refused, (repository.target, each), str(error))
                raise self._refuse(repository, "PUT", str(error)) from None
            repository.client.upload(each, actions, file)

    def _take(self, ticket: _Ticket, body: Iterable[bytes], file: IO[bytes]) -> None:
        bodies.spool(body, file)
        digest, scan = hashlib.sha256(), self._scan(ticket.repository)
        for part in bodies.replay(file):
            digest.update(part)
            if scan:
                scan.feed(part)
        if (digest.hexdigest(), file.tell()) != ticket.object:
            raise ValueError("it is not the object that its id names")
