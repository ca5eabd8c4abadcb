"""Finds a registry's download hosts by following one download, under the gateway's rules."""

import re
import signal
from functools import cached_property
from ssl import SSLContext
from urllib.parse import quote, urljoin

from stockade.errors import StockadeError
from stockade.gateway.admit import Admission
from stockade.gateway.client import http
from stockade.gateway.journal import Journal, Refused, Unreachable
from stockade.gateway.messages import Headers
from stockade.gateway.protocols.http1 import RequestHead, ResponseHead
from stockade.gateway.rules.decide import Decision, Host, Judge, Target
from stockade.gateway.transport import dial, tls
from stockade.host.certificates import Trust
from stockade.host.registries import USER_INFO, Manager
from stockade.host.registry_rules import host_of
from stockade.host.untrusted import Untrusted
from stockade.policy.hosts import LOCALHOST, covers, parse_host, split_url
from stockade.policy.model import Origin, Policy
from stockade.state.audit import REGISTRY_ROUTE, AuditLog

_SECONDS = 5
_MAX_REDIRECTS = 10


def _site(url: str) -> str:
    scheme, authority, _ = split_url(USER_INFO.sub("", url)) or ("", "", "")
    if scheme not in ("http", "https"):
        raise ValueError("not a download")
    return f"{scheme}://{authority}"


def _time_out(*_: object) -> None:
    raise TimeoutError(f"no answer in {_SECONDS} seconds")


class Probe:
    """For a process of its own: it holds the registry's log-in, and takes over SIGALRM."""

    def __init__(
        self,
        policy: Policy,
        trust: Trust,
        untrusted: Untrusted,
        manager: Manager,
        url: str,
        origin: Origin,
        log: AuditLog,
    ) -> None:
        self._policy, self._trust, self._untrusted = policy, trust, untrusted
        self._manager, self._url, self._origin = manager, url, origin
        self._admission = Admission(Judge.of(policy, dial.is_local), Journal(log))
        self._home = self._place(url)
        self.sites: set[str] = set()  # those that the rules admitted

    def run(self) -> bool:
        """Returns whether a download was followed to its end."""
        login = self._login()
        signal.signal(signal.SIGALRM, _time_out)
        reason = "it led to no download"
        for steps in self._manager.probes():
            try:
                if self._follow(steps, login):
                    return True
            except (Refused, Unreachable):
                return False  # either is in the log
            except (OSError, EOFError, ValueError, StockadeError):
                reason = "it gave no valid answer"
                break
            finally:
                signal.alarm(0)
        self._admission.journal.unreachable(Target(REGISTRY_ROUTE, *self._home), reason)
        return False

    def _place(self, url: str) -> tuple[Host, int]:
        rule = host_of(_site(url), self._origin)
        return parse_host(str(rule.network[0]) if rule.network else rule.host), rule.ports[0]

    @cached_property
    def _context(self) -> SSLContext:
        return tls.verifying_context(self._trust)

    def _login(self) -> tuple[str, bytes] | None:
        """The credential's name and header, if the policy has kept it."""
        for each in self._policy.gateway.credentials:
            ours = (each.source.kind, each.source.words[0]) == ("registry", self._manager.name)
            if not ours or not any(covers(rule, *self._home) for rule in each.hosts):
                continue
            login = each.source.words[1]
            if USER_INFO.search(login) and login != self._url:
                continue
            header = self._manager.authorization(login, self._untrusted)[1]
            # The launch refuses any other, and says why.
            return (each.name, header.encode()) if re.fullmatch(r"[ -~]+", header) else None
        return None

    def _follow(self, steps: list[str], login: tuple[str, bytes] | None) -> bool:
        """From a first page, by each expression's link in turn, to a file."""
        url = urljoin(f"{USER_INFO.sub('', self._url).rstrip('/')}/", steps[0])
        for expression in (*steps[1:], None):
            for _ in range(_MAX_REDIRECTS):
                response, page = self._fetch(b"GET" if expression else b"HEAD", url, login)
                if response.status // 100 != 3 or not (to := response.headers.get(b"location")):
                    break
                url = urljoin(url, to.decode("latin-1"))
            else:
                return False
            if not expression:
                # A file that is missing shows its host too, but an outage or a bad log-in may not.
                return response.status < 500 and response.status not in (401, 429)
            link = re.search(expression, page.decode(errors="replace"))
            if response.status != 200 or not link:
                return False
            url = urljoin(url, link[1])
        return False

    def _admit(self, site: str) -> None:
        """A registry chooses its download hosts, but cannot open what a name may not lead to."""
        judge, (host, port) = self._admission.judge, self._place(site)
        if judge.denial(host, port):
            return  # the connection is refused and logged
        rule = host_of(site, self._origin)
        verdict = Decision(True, "")
        if str(host) in LOCALHOST:
            local = str(self._home[0]) in LOCALHOST or judge.host(host, port).allowed
            verdict = Decision(local, "a registry elsewhere cannot choose a port of this machine")
        elif not isinstance(host, str):
            verdict = judge.address(rule, host, port)
        if not verdict.allowed:
            raise self._admission.journal.refuse(Target(REGISTRY_ROUTE, host, port), verdict)
        judge.widen(rule)

    def _fetch(
        self, method: bytes, url: str, login: tuple[str, bytes] | None
    ) -> tuple[ResponseHead, bytes]:
        site = _site(url)
        host, port = self._place(site)
        if site != _site(self._url):
            login = None
            self._admit(site)
        scheme, authority, path = split_url(USER_INFO.sub("", url)) or ("", "", "")
        target = quote(f"/{path.partition('#')[0].removeprefix('/')}", "%/?&=:@+,;!$'()*")
        headers = [(b"Host", authority.encode("idna")), (b"User-Agent", b"stockade")]
        headers += [(b"Authorization", login[1])] if login else []
        request = RequestHead(method, target.encode(), b"1.1", Headers(headers))
        context = self._context if scheme == "https" else None
        signal.alarm(_SECONDS)
        try:
            link = self._admission.connect(REGISTRY_ROUTE, str(host), port, plain=scheme == "http")
        except Unreachable:
            self.sites.add(site)
            raise
        self.sites.add(site)
        with link:
            return http.send(
                link, context, request, seconds=_SECONDS, credential=login and login[0]
            )
