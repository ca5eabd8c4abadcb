"""Sends an approved push, from the process of `stockade approve`, with the gateway's checks."""

import os
from contextlib import ExitStack
from ipaddress import ip_network

from stockade.errors import StockadeError
from stockade.gateway.admit import Admission
from stockade.gateway.client import http
from stockade.gateway.inspect import masking
from stockade.gateway.inspect.secrets import Secret
from stockade.gateway.journal import Journal, Refused, Unreachable
from stockade.gateway.messages import Headers
from stockade.gateway.protocols.http1 import RequestHead
from stockade.gateway.rules.decide import Judge
from stockade.gateway.transport import dial, tls
from stockade.git import protocol
from stockade.host.certificates import Trust
from stockade.host.untrusted import Untrusted
from stockade.policy.model import Credential, HostRule, Origin, Policy
from stockade.state import runs
from stockade.state.folder import State
from stockade.state.pushes import Destination, Push

_ORIGIN = Origin("stockade approve")
_SECONDS = 600


def deliver(push: Push, run: runs.Record, state: State, policy: Policy) -> None:
    """The policy is the workspace's as it is now. Its denials and its lock hold for the push."""
    to, body = push.destination, push.body()
    host, port, address = to.host, to.port, to.address
    headers, mask = _authorised(to, Untrusted({*state.writable.load(), state.path}))
    headers = headers.with_only(b"content-length", b"%d" % len(body))
    request = RequestHead(b"POST", to.path.encode(), b"1.1", headers)
    # The name may lead where it led during the run, and wherever any exact name may.
    allow = [
        HostRule(host, (port,), _ORIGIN),
        HostRule(address, (port,), _ORIGIN, ip_network(address)),
    ]
    if "network.allow" in policy.managed.locks:
        allow = list(policy.allow)
    deny = [
        *policy.deny,
        *(HostRule(h, tuple(p), Origin(o), ip_network(h)) for h, p, o in to.denied),
    ]
    trust = Trust(to.system, tuple(map(bytes.fromhex, to.authorities)))
    context = tls.verifying_context(trust) if to.secure else None
    used = ", ".join(each.name for each in to.credentials) or None
    log = run.reopen_log(stack := ExitStack())
    admission = Admission(Judge(allow, deny, dial.is_local), Journal(log))
    try:
        with admission.connect("approve", host, port, plain=not context) as link:
            reason = f"{push.id} approved"
            response, reply = http.send(
                link, context, request, body, seconds=_SECONDS, credential=used, reason=reason
            )
        status = response.status
        faults = [f"HTTP status {status}"]
        if status == 200:
            faults = protocol.read_report(mask.whole(reply), protocol.parse_commands(body))
    except (Refused, Unreachable, OSError, EOFError, ValueError) as error:
        faults = [str(error) or "the connection ended early"]
    finally:
        stack.close()
    if faults:
        hint = "\n".join(
            (*faults, f"it is still held; to drop it: stockade approve --deny {push.id}")
        )
        raise StockadeError(f"{to.remote} did not take the push", hint=hint)


def _authorised(to: Destination, untrusted: Untrusted) -> tuple[Headers, masking.Mask]:
    headers = Headers((n.encode("latin-1"), v.encode("latin-1")) for n, v in to.headers)
    hidden: dict[bytes, bytes] = {}
    for each in to.credentials:
        secret = Secret(Credential(each.name, each.source, (), _ORIGIN), untrusted, os.environ)
        real = secret.known[0].encode()
        headers = masking.put_in(headers, each.placeholder.encode(), real)
        hidden |= dict.fromkeys(masking.forms(real), b"")
    return headers, masking.Mask(hidden)
