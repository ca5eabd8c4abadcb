"""Stand-ins for the agents' OAuth servers and APIs, under the real names, on a test host."""

import base64
import hashlib
import json
import os
import re
import ssl
import threading
import time
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

from support import system
from support.model import messages_api
from support.network import FAR, Server, Web
from support.other_models import responses_api

ADDRESS = FAR["other.test"]
TOKEN_URLS = {
    "claude": "platform.claude.com/v1/oauth/token",
    "codex": "auth.openai.com/oauth/token",
    "gemini": "oauth2.googleapis.com/token",
}
NAMES = (
    *(url.partition("/")[0] for url in TOKEN_URLS.values()),
    *("api.anthropic.com", "chatgpt.com", "cloudcode-pa.googleapis.com", "www.googleapis.com"),
    "api.openai.com",
)
_CLAUDE_SCOPE = "user:profile user:inference"
EMAIL = "someone@example.test"
# Every token has this text, and no placeholder does. A script can search for it without holding it.
MARK, PATTERN = "REALTOKEN", "REAL[T]OKEN"


def _base64(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def _jwt(claims):
    parts = (_base64(json.dumps(each).encode()) for each in ({"alg": "RS256"}, claims))
    return ".".join((*parts, MARK + os.urandom(20).hex()[:39]))


class Vendor:
    """One account. A refresh token works once, and using one again ends the whole log-in."""

    def __init__(self):
        self.lasts = 3600
        self.shell = "true"  # what the model asks the agent to run
        self.tokens, self.access, self.refresh = [], set(), {}
        self.sessions = set()
        self.refreshes, self.reused, self.rejected, self.served = [], [], [], []
        self.outage = None  # a status with which to answer refreshes
        self.spent = lambda: None  # runs between retiring a refresh token and answering
        self.serving = lambda url: None  # runs before each answer of the APIs
        self._codes, self._lock = {}, threading.Lock()

    def consent(self, url):
        """What the user does in the browser. Returns the address's fields, with a code."""
        fields = dict(parse_qsl(urlsplit(url).query), code=os.urandom(8).hex())
        if short := re.search(r"\?z-([\w-]{43})$", url):  # Claude Code's has the challenge alone
            fields |= {"code_challenge": short[1], "state": short[1], "scope": _CLAUDE_SCOPE}
        self._codes[fields["code"]] = fields
        return fields

    def grant(self, agent, fields):
        with self._lock:
            if fields.get("grant_type") == "authorization_code":
                asked = self._codes.pop(fields["code"], None)
                proof = _base64(hashlib.sha256(fields["code_verifier"].encode()).digest())
                if not asked or asked["code_challenge"] != proof:
                    return 400, {"error": "invalid_grant"}
                client = {key: fields.get(key) for key in ("client_id", "client_secret")}
                return 200, self._issue(agent, client, asked["scope"], first=True)
            if fields.get("grant_type") != "refresh_token":
                self.tokens.append(key := f"sk-{MARK}{os.urandom(16).hex()}")
                return 200, {"access_token": key}
            self.refreshes.append(fields)
            if self.outage:
                return self.outage, {"error": "temporarily_unavailable"}
            client, scope = self.refresh.get(token := fields["refresh_token"], (None, None))
            if not client or any(fields.get(key) != client[key] for key in client):
                if token in self.tokens:
                    self.reused.append(token)
                    self.revoke()
                return 400, {"error": "invalid_grant", "error_description": f"{token} is spent"}
            if agent != "gemini":
                del self.refresh[token]
            self.access.clear()
            reply = self._issue(agent, client, scope, first=False)
        self.spent()
        return 200, reply

    def _issue(self, agent, client, scope, first):
        def opaque(prefix):
            return prefix + MARK + os.urandom(32).hex()

        now = int(time.time())
        account = {"chatgpt_account_id": "account-1", "chatgpt_plan_type": "plus"}
        claims = {"email": EMAIL, "iat": now, "exp": now + self.lasts}
        claims["https://api.openai.com/auth"] = account
        usual = {"token_type": "Bearer", "expires_in": self.lasts, "scope": scope}
        if agent == "claude":
            reply = usual | {"access_token": opaque("sk-ant-oat01-")}
            reply["account"] = {"uuid": "account-1", "email_address": EMAIL}
            reply["organization"] = {"uuid": "organization-1", "name": "Tests"}
        elif agent == "codex":
            reply = {"access_token": _jwt(claims), "id_token": _jwt(claims)}
        else:
            reply = usual | {"access_token": opaque("ya29."), "id_token": _jwt(claims)}
        if first or agent != "gemini":
            reply["refresh_token"] = opaque("sk-ant-ort01-" if agent == "claude" else "1//")
            self.refresh[reply["refresh_token"]] = client, scope
        self.access.add(reply["access_token"])
        self.tokens += (value for key, value in reply.items() if key.endswith("_token"))
        return reply

    def expire(self, stored):
        """Waits out the stored log-in, whose token serves until then. The next lasts an hour."""
        system.until(lambda: time.time() > stored["expires"])
        self.access.clear()
        self.lasts = 3600

    def revoke(self):
        self.access.clear()
        self.refresh.clear()


class _Handler(Web):
    def json(self, data, status=200):
        self.reply(json.dumps(data).encode(), "application/json", status)

    def respond(self):
        vendor, host = self.server.vendor, self.headers["Host"]
        url = host + self.path.partition("?")[0]
        for agent in (agent for agent, each in TOKEN_URLS.items() if each == url):
            as_json = "json" in self.headers["Content-Type"]
            fields = json.loads(self.body) if as_json else dict(parse_qsl(self.body.decode()))
            return self.json(*reversed(vendor.grant(agent, fields)))
        if url.endswith("/hello"):
            return self.json({})
        if url.endswith(("/mcp", "/models")):
            return self.json({}, 404)
        token = (self.headers["Authorization"] or "").removeprefix("Bearer ")
        if token not in vendor.access:
            vendor.rejected.append(url)
            return self.json({"error": {"type": "authentication_error", "message": "no"}}, 401)
        vendor.served.append(url)
        vendor.serving(url)
        if url.endswith("/v1/messages"):
            return messages_api([("Bash", {"command": vendor.shell})]).respond(self)
        if url.endswith("/responses"):
            # Its bodies are zstd, so the turn cannot be read from them.
            first = (session := self.headers["Session-Id"]) not in vendor.sessions
            vendor.sessions |= {session} if self.command == "POST" else set()
            return responses_api([vendor.shell] * first).respond(self)
        if url.endswith("GenerateContent"):
            return self.gemini()
        return self.json(_ANSWERS.get(re.split("[/:]", url)[-1], {"token": token}))

    def gemini(self):
        call = {"name": "run_shell_command", "args": {"command": self.server.vendor.shell}}
        done = b'"functionResponse"' in self.body
        part = {"text": "All done."} if done else {"functionCall": call}
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        event = json.dumps({"response": {"candidates": [candidate]}})
        self.reply(f"data: {event}\n\n".encode(), "text/event-stream")


_ANSWERS = {
    "profile": {
        "account": {"uuid": "account-1", "email": EMAIL},
        "organization": {"uuid": "organization-1", "organization_type": "claude_max"},
    },
    "create_api_key": {"raw_key": f"sk-ant-api03-{MARK}"},
    "check": {
        "accounts": [
            {
                "id": "account-1",
                "workspace_backend_origin": "https://chatgpt.com",
                "account_routing_override": "NO_CONSTRAINT",
            }
        ]
    },
    "tokeninfo": {"expires_in": 3600, "scope": "all"},
    "userinfo": {"email": EMAIL},
    "loadCodeAssist": {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "one"},
}


class _Server(Server):
    def handle_error(self, *_):
        """Clients are killed in the middle of requests."""


@contextmanager
def standing_in(network):
    """Yields the account. The names lead to it only in the tests' own namespaces."""
    authority, key = network.folder / "vendors.pem", network.folder / "vendors.key"
    if not authority.exists():
        names = ",".join(f"DNS:{name}" for name in NAMES)
        system.run(
            *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-nodes", "-subj", "/CN=vendors", "-addext", f"subjectAltName={names}"),
            *("-keyout", key, "-out", authority),
        )
    with system.in_network(network.far):
        server = _Server((ADDRESS, 443), _Handler)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(authority, key)
    server.socket = context.wrap_socket(server.socket, True, False)
    vendor = server.vendor = Vendor()
    vendor.authority, vendor.seen = authority, server.seen
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    hosts = network.folder / "hosts"
    before = hosts.read_text()
    hosts.write_text(before + f"{ADDRESS} {' '.join(NAMES)}\n")
    try:
        yield vendor
    finally:
        hosts.write_text(before)
        server.stop()
