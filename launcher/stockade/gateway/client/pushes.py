"""Sends an approved push, from the process of `stockade approve`, with the gateway's checks."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from ipaddress import ip_network

from stockade.errors import StockadeError
from stockade.gateway.admit import Admission
from stockade.gateway.client import forge, http, ssh
from stockade.gateway.inspect import masking
from stockade.gateway.inspect.secrets import Secret
from stockade.gateway.journal import Journal, Refused, Unreachable
from stockade.gateway.messages import Headers
from stockade.gateway.protocols import lfs
from stockade.gateway.protocols.http1 import RequestHead
from stockade.gateway.rules.decide import Judge
from stockade.gateway.transport import dial, tls
from stockade.git import protocol
from stockade.host.certificates import Trust
from stockade.host.git_programs import GitPrograms
from stockade.host.untrusted import Untrusted
from stockade.policy import remotes
from stockade.policy.document import Node
from stockade.policy.model import Credential, HostRule, Origin, Policy
from stockade.state import runs
from stockade.state.folder import State
from stockade.state.pushes import Destination, Push

_ORIGIN = Origin("stockade approve")
_SECONDS = 600
_MAX_REPORT = 2 * 1024 * 1024


def deliver(push: Push, run: runs.Record, state: State, policy: Policy) -> None:
    """The policy is the workspace's as it is now. Its denials and its locks hold for the push."""
    to, untrusted = push.destination, Untrusted({*state.writable.load(), state.path})
    deny = [
        *policy.deny,
        *(HostRule(h, tuple(p), Origin(o), ip_network(h)) for h, p, o in to.denied),
    ]
    # The name may lead where it led during the run, and wherever any exact name may.
    allow = [HostRule(to.host, (to.port,), _ORIGIN)]
    if to.address:
        allow.append(HostRule(to.address, (to.port,), _ORIGIN, ip_network(to.address)))
    if "network.allow" in policy.managed.locks:
        allow = list(policy.allow)
    with ExitStack() as stack:
        admission = Admission(Judge(allow, deny, dial.is_local), Journal(run.reopen_log(stack)))
        delivery = _Delivery(push, policy, admission, untrusted)
        try:
            faults = delivery.over_ssh(run.workspace) if to.ssh else delivery.over_http()
        except (Refused, Unreachable, forge.Rejected, OSError, EOFError, ValueError) as error:
            faults = [str(error) or "the connection ended early"]
    if faults:
        hint = "\n".join(
            (*faults, f"it is still held; to drop it: stockade approve --deny {push.id}")
        )
        raise StockadeError(f"{to.remote} did not take the push", hint=hint)


class _Delivery:
    """Each way returns the server's complaints."""

    def __init__(
        self, push: Push, policy: Policy, admission: Admission, untrusted: Untrusted
    ) -> None:
        self._push, self._to, self._body = push, push.destination, push.body()
        self._policy, self._admission, self._untrusted = policy, admission, untrusted
        self._trust = Trust(self._to.system, tuple(map(bytes.fromhex, self._to.authorities)))
        self._used = ", ".join(each.name for each in self._to.credentials) or None
        self._locked = "network.allow" in policy.managed.locks
        self._reason = f"{push.id} approved"

    def over_http(self) -> list[str]:
        to, body = self._to, self._body
        headers, mask = _authorised(to, self._untrusted)
        login = Headers(pair for pair in headers if pair[0].lower() == b"authorization")
        endpoint = lfs.Action(f"{to.remote.removesuffix('.git')}.git/info/lfs", login, {})
        if to.large_files and self._locked and not self._admission.judge.allowing(to.host, to.port):
            return ["no rule of the managed policy allows its host"]
        try:
            self._large_files(lambda _: endpoint)
        except forge.Rejected as error:
            return [mask.whole(str(error).encode(errors="replace")).decode(errors="replace")]
        headers = headers.with_only(b"content-length", b"%d" % len(body))
        request = RequestHead(b"POST", to.path.encode(), b"1.1", headers)
        context = tls.verifying_context(self._trust) if to.secure else None
        with self._admission.connect("approve", to.host, to.port, plain=not context) as link:
            response, reply = http.send(
                link,
                context,
                request,
                body,
                seconds=_SECONDS,
                credential=self._used,
                reason=self._reason,
            )
        if response.status != 200:
            return [f"HTTP status {response.status}"]
        return protocol.read_report(mask.whole(reply), protocol.parse_commands(body))

    def over_ssh(self, workspace: str) -> list[str]:
        to, policy = self._to, self._policy
        remote = remotes.over_ssh(Node(to.remote, _ORIGIN, "remote"), to.remote)
        if not remote:
            return ["it is not a remote over SSH"]
        allowed = not self._locked or self._admission.judge.allowing(to.host, to.port)
        listed = any(remote.is_same(each) for each in policy.gateway.git)
        if not listed and (not allowed or "credentials" in policy.managed.locks):
            return ["the managed policy does not allow this remote"]
        folder = workspace if os.path.isdir(workspace) else "/"
        client = GitPrograms(self._untrusted, folder, os.path.expanduser("~"), None).ssh()
        server = ssh.Server(remote, client, self._admission, locked=self._locked)
        self._large_files(server.lfs_endpoint)
        with server.run(ssh.PUSH) as session, ThreadPoolExecutor(1) as pool:
            server.log(ssh.PUSH, server.allowed._replace(reason=self._reason))
            try:
                session.advertisement()
            except EOFError:
                return [server.failure(session)]
            pool.submit(session.send_all, [self._body])
            reply = session.read(_MAX_REPORT)
            session.stop()
        return protocol.read_report(reply, protocol.parse_commands(self._body))

    def _large_files(self, endpoint: Callable[[str], lfs.Action]) -> None:
        """They go first, as from git-lfs, so that no commit arrives without them."""
        to, path = self._to, self._push.large_file
        host = HostRule(to.host, (to.port,), _ORIGIN)
        admission = forge.for_storage(self._admission, host, locked=self._locked)
        client = forge.LargeFiles(forge.Caller(admission, self._trust, self._used), endpoint)
        for each in (lfs.Object(oid, os.path.getsize(path(oid))) for oid in to.large_files):
            verdict = client.batch(lfs.Batch("upload", [each], "")).get(each.oid)
            if not verdict or verdict.error:
                why = verdict.error[1] if verdict and verdict.error else "no answer"
                raise forge.Rejected(502, f"the large file {each.oid}: {why}")
            if "upload" in verdict.actions:
                with open(path(each.oid), "rb") as file:
                    client.upload(each, verdict.actions, file)


def _authorised(to: Destination, untrusted: Untrusted) -> tuple[Headers, masking.Mask]:
    headers = Headers((n.encode("latin-1"), v.encode("latin-1")) for n, v in to.headers)
    hidden: dict[bytes, bytes] = {}
    for each in to.credentials:
        secret = Secret(Credential(each.name, each.source, (), _ORIGIN), untrusted, os.environ)
        real = secret.known[0].encode()
        headers = masking.put_in(headers, each.placeholder.encode(), real)
        hidden |= dict.fromkeys(masking.forms(real), b"")
    return headers, masking.Mask(hidden)
