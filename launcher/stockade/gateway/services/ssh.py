"""The git gate over SSH: the sandbox's git speaks to a service that the gateway has started."""

import json
import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from stockade.gateway.client import ssh
from stockade.gateway.inspect import bodies, gitgate, leaks
from stockade.gateway.inspect.pipeline import Pipeline
from stockade.gateway.journal import Refused, Unreachable
from stockade.gateway.rules.decide import Decision, Target
from stockade.gateway.services.frames import Frames
from stockade.gateway.transport import relay
from stockade.git import protocol, ssh_commands
from stockade.policy.hosts import parse_host
from stockade.policy.model import Remote

_FAILED = 255  # as ssh itself ends


class Gate:
    """`lfs_address` is where the gateway serves a remote's large files."""

    def __init__(
        self, servers: list[ssh.Server], pipeline: Pipeline, lfs_address: Callable[[Remote], str]
    ) -> None:
        self._servers, self._pipeline, self._lfs_address = servers, pipeline, lfs_address

    def serve(self, client: socket.socket, body: bytes) -> None:
        asked = ssh_commands.read(body)
        frames = Frames(client)
        if asked.service == "git-lfs-transfer":  # git-lfs tries this first, and does without it
            frames.end(1)
            return
        try:
            server, remotes = self._choose(asked)
            if asked.service == ssh.LFS:
                frames.output(json.dumps({"href": self._lfs_address(server.remote)}).encode())
                frames.end()
                return
            version = asked.version * (asked.service == ssh.FETCH)
            with server.run(asked.service, version=version) as session:
                if asked.service == ssh.FETCH:
                    self._fetch(client, frames, server, session)
                else:
                    self._push(client, frames, server, session, remotes)
        except Refused as refusal:
            frames.end(_FAILED, f"Stockade refused {refusal}")
        except Unreachable as failure:
            frames.end(_FAILED, f"Stockade cannot reach {failure}")

    def _choose(self, asked: ssh_commands.Command) -> tuple[ssh.Server, list[Remote]]:
        """The entries for one repository add up."""
        there = [each for each in self._servers if asked.is_at(each.remote)]
        named = [each for each in there if asked.names(each.remote)]
        exact = [e for e in named if e.remote.ssh and e.remote.ssh.path == asked.path] or named
        remotes = [each.remote for each in named if exact[0].remote.is_same(each.remote)]
        origin = (named or there or self._servers)[0].remote.host.origin
        if asked.service not in (ssh.FETCH, ssh.PUSH, ssh.LFS):
            why = f"{origin} allows only fetching and pushing"
        elif not named:
            why = f"{origin} allows only the repository that it names"
        elif asked.service == ssh.PUSH and not any(remote.push for remote in remotes):
            why = f"{origin} allows fetching only"
        else:
            return exact[0], remotes
        target, decision = Target("ssh", parse_host(asked.host), asked.port), Decision(False, why)
        unsearched = bool(self._pipeline.secrets.private)  # its words could be private content
        service, path = ("-", None) if unsearched else (asked.service[:32], asked.path[:2048])
        self._pipeline.journal.request(target, decision, service, path, None, None)
        raise Refused.of("this command", decision)

    def _fetch(
        self, client: socket.socket, frames: Frames, server: ssh.Server, session: ssh.Session
    ) -> None:
        server.log(ssh.FETCH, server.allowed)
        searched = self._pipeline.searches(server.target)
        scan = leaks.Scan(self._pipeline.index) if searched else None

        def requests() -> None:
            try:
                while data := client.recv(relay.CHUNK):
                    if scan:
                        scan.feed(data)
                    session.send(data)
            except leaks.Tripped as error:
                server.log(ssh.FETCH, Decision(False, str(error)))
                session.stop()
            except (OSError, ValueError):
                pass  # one side has gone, and the other thread says how
            finally:
                session.end_input()

        threading.Thread(target=requests, daemon=True).start()
        try:
            self._pass_on(frames, server, session)
        finally:
            with suppress(OSError):
                client.shutdown(socket.SHUT_RD)

    def _pass_on(self, frames: Frames, server: ssh.Server, session: ssh.Session) -> None:
        for data in session.output():
            frames.output(data)
        status, words = session.result()
        if status == _FAILED and not session.received:
            raise self._pipeline.journal.unreachable(server.target, server.failure(session))
        frames.end(status, words)

    def _push(
        self,
        client: socket.socket,
        frames: Frames,
        server: ssh.Server,
        session: ssh.Session,
        remotes: list[Remote],
    ) -> None:
        """The server hears nothing until all of the push has been judged."""
        pipeline, folder = self._pipeline, self._pipeline.secrets.folder
        index = pipeline.index if pipeline.searches(server.target) else None
        held = None
        if any(remote.hold for remote in remotes):
            to = gitgate.destination(
                server.address.text, server.target, pipeline.policy, pipeline.trust
            )
            held = to._replace(ssh=True)
        try:
            refs = session.advertisement()
        except (EOFError, ValueError):
            self._pass_on(frames, server, session)
            return
        frames.output(protocol.without_thin_packs(refs) if index or held else refs)
        with (
            client.makefile("rb") as source,
            tempfile.SpooledTemporaryFile(leaks.WINDOW, dir=folder) as file,
        ):
            try:
                file.write(start := protocol.read_list(source.read, gitgate.MAX_COMMANDS))
                if any(each.new.strip("0") for each in protocol.parse_commands(start).updates):
                    bodies.spool(iter(partial(source.read, relay.CHUNK), b""), file)
                gitgate.check(remotes, file, index, folder, held, server.includes)
            except gitgate.Declined as declined:
                server.log(ssh.PUSH, declined.decision)
                frames.output(b"".join(declined.answer.body or ()))
                frames.end()
                return
            except ValueError as error:
                server.log(ssh.PUSH, decision := Decision(False, str(error)))
                raise Refused.of("this push", decision) from None
            server.log(ssh.PUSH, server.allowed)
            sending = threading.Thread(target=session.send_all, args=(bodies.replay(file),))
            sending.start()
            try:
                self._pass_on(frames, server, session)
            finally:
                session.stop()
                sending.join()
