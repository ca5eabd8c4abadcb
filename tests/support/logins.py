"""`stockade login` as a user goes through it, with the real agents or with a script."""

import json
import urllib.request
from urllib.parse import urlencode

from support import system
from support.box import STOCKADE
from support.console import Console


def prepare(box, vendor):
    box.write(box.home / ".config/stockade/config.yaml", f"network: {{ca: [{vendor.authority}]}}")
    box.env["PATH"] += f":{system.TOOLS}/node/node_modules/.bin:/usr/local/bin"


def begin(box, agent, **env):
    """Up to the address that the user must open."""
    console = Console(box, STOCKADE, "login", agent, **{"TERM": "xterm", **env})
    console.resize(24, 2000)
    console.expect("(?s)terms.*follows")
    address = console.expect(r"(https://\S+?/auth\w*\?\S+?)[\s\x07\x1b]|stockade: .*\n", 60)
    assert address[1], address.string
    return console, address[1]


def consent(console, vendor, agent, address):
    fields = vendor.consent(address)
    if agent == "codex":
        query = urlencode({key: fields[key] for key in ("code", "state")})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"{fields['redirect_uri']}?{query}"
        ) as page:
            assert page.status == 200
    else:
        console.expect(r"code here|authorization code")
        console.type(fields["code"] + f"#{fields['state']}" * (agent == "claude") + "\r")


def log_in(box, vendor, agent="claude", **env):
    console, address = begin(box, agent, **env)
    consent(console, vendor, agent, address)
    end = console.expect(r"(?s).*stockade: \w+ (is logged in|did not)[^\n]*", 60)[0]
    assert console.process.wait(30) == 0, end


def stored(box, agent="claude"):
    return json.loads((box.state / f"logins/{agent}.json").read_text())
