"""Refreshes a stored log-in, in a process that outlives a run that is killed.

The token server may retire a refresh token as it answers. If the gateway asked, and died with its
run before saving the answer, the log-in would be lost. So the gateway only admits and logs the
connection, and hands it to a helper that nothing in Stockade kills.
"""

import marshal
import signal
import socket
import time
from contextlib import suppress

from stockade.errors import StockadeError
from stockade.gateway.admit import Admission
from stockade.gateway.inspect import bodies, oauth
from stockade.gateway.journal import Journal, Refused, Unreachable
from stockade.gateway.messages import Headers
from stockade.gateway.rules.decide import Judge
from stockade.gateway.transport import dial
from stockade.host.certificates import Trust
from stockade.linux import kernel
from stockade.linux.children import Child
from stockade.policy.hosts import join_port
from stockade.policy.logins import Recipe
from stockade.policy.model import Policy
from stockade.state.audit import AuditLog
from stockade.state.logins import Login, Store

_ROUTE = "login"
_SECONDS = 60


class Refresher:
    """The gateway's handle on the helper. It forks, so it is made before any thread."""

    def __init__(
        self, recipe: Recipe, store: Store, policy: Policy, trust: Trust, log: AuditLog
    ) -> None:
        self._recipe = recipe
        self._admission = Admission(Judge.of(policy, dial.is_local), Journal(log))
        self._channel, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with far:
            Child("the refresher", _Helper(recipe, store, trust, far).serve, [far.fileno()])

    def __call__(self, rejected: str) -> None:
        """For one thread at a time. It raises if the token server could not be asked."""
        url, admission = self._recipe.token_url, self._admission
        [port], [path] = url.ports, url.paths
        try:
            with admission.connect(_ROUTE, url.host, port, plain=False) as link:
                decision = admission.judge.request(url.host, port, "POST", path)
                if not decision.allowed:
                    raise link.refuse(decision)
                socket.send_fds(self._channel, [marshal.dumps(rejected)], [link.server.fileno()])
                status, fault = marshal.loads(self._channel.recv(4096))
        except (Refused, Unreachable) as error:
            raise StockadeError(str(error)) from None
        except (OSError, EOFError):
            raise StockadeError("the process that refreshes it has gone") from None
        if status:
            name = self._recipe.stored().name
            admission.journal.request(link.target, decision, "POST", path, status, name)
        if fault:
            raise StockadeError(fault)


def _time_out(*_: object) -> None:
    raise TimeoutError


class _Helper:
    def __init__(self, recipe: Recipe, store: Store, trust: Trust, channel: socket.socket) -> None:
        self._recipe, self._store, self._trust, self._channel = recipe, store, trust, channel

    def serve(self) -> None:
        """Until the gateway has gone."""
        kernel.set_name("stockade-login")
        for each in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(each, signal.SIG_IGN)
        signal.signal(signal.SIGALRM, _time_out)
        while (message := socket.recv_fds(self._channel, oauth.MAX_BYTES, 1))[0]:
            status, fault = 0, ""
            with socket.socket(fileno=message[1][0]) as server:
                try:
                    status = self._refresh(server, marshal.loads(message[0]))
                except OSError as error:
                    fault = f"cannot write {self._store.path}: {error.strerror}"
                except StockadeError as error:
                    fault = str(error)
            self._channel.send(marshal.dumps((status, fault)))

    def _refresh(self, server: socket.socket, rejected: str) -> int:
        """Returns the server's status, or 0 if there was none."""
        with self._store.changing() as save:
            login = self._store.load()
            if not login or not login.due(rejected):
                return 0  # another run came first
            forced = rejected == login.access
            status, reply = self._ask(server, login)
            now, host = time.time(), self._recipe.token_url.host
            # Even a reply that is of no other use may have retired the last one.
            login = login._replace(refresh=oauth.token(reply, "refresh_token") or login.refresh)
            if status == 200 and (access := oauth.token(reply, "access_token")):
                login = login._replace(access=access, issued=now, expires=oauth.expiry(reply, now))
                save(login._replace(forced=forced, failure="", failed=0, ended=False))
                return status
            # The server's own words could quote a token.
            failure = f"{host} answered its refresh with {status}"
            if not status:
                failure = f"{host} gave no valid answer, or its certificate is not trusted"
            ended = status in (400, 401)
            expires = now if ended and forced else login.expires
            save(login._replace(failure=failure, failed=now, ended=ended, expires=expires))
            return status

    def _ask(self, raw: socket.socket, login: Login) -> tuple[int, oauth.Fields]:
        # These are slow to import, and most runs never refresh.
        from stockade.gateway.protocols.http1 import RequestHead, Writer
        from stockade.gateway.transport import tls
        from stockade.gateway.transport.http1 import Reader

        url, kind = self._recipe.token_url, self._recipe.refresh_as
        fields = {"grant_type": "refresh_token", "refresh_token": login.refresh, **login.client}
        body = oauth.encode(fields, kind)
        headers = {
            b"Host": join_port(url.host, url.ports[0]).removesuffix(":443").encode(),
            b"User-Agent": b"stockade",
            b"Accept": b"application/json",
            b"Accept-Encoding": b"identity",
            b"Content-Type": oauth.CONTENT_TYPES[kind],
            b"Content-Length": b"%d" % len(body),
        }
        request = RequestHead(b"POST", url.paths[0].encode(), b"1.1", Headers(headers.items()))
        with suppress(OSError, EOFError, ValueError):
            try:
                signal.alarm(_SECONDS)
                server = tls.Tls(raw, tls.verifying_context(self._trust), url.host)
                server.handshake()
                server.settimeout(None)
                writer, replies = Writer(request), Reader(server, request)
                server.sendall(b"".join((writer.head, *writer.body([body]))))
                while (response := replies.response()).status < 200:
                    pass
                return response.status, oauth.decode(bodies.whole(replies.body(), oauth.MAX_BYTES))
            finally:
                signal.alarm(0)
        return 0, {}
