"""How each agent logs in, from `profiles/logins/`, and the credential that a log-in becomes."""

import os

from stockade.errors import StockadeError, nearest
from stockade.fs.files import read_regular
from stockade.policy import document, values
from stockade.policy.credentials import NEW_LOGIN, STORED_LOGIN
from stockade.policy.document import Cache, Node
from stockade.policy.hosts import host_rule, host_rules, split_url
from stockade.policy.model import Credential, HostRule, Origin, Source
from stockade.policy.sources import PROFILES, names_in
from stockade.typed import NamedTuple

LOGINS = os.path.join(PROFILES, "logins")
_KEYS = (
    *("command", "terminal", "sandbox", "file", "key_field", "keep", "defaults", "moved"),
    *("token_url", "refresh_as", "hosts", "login_hosts", "deny"),
)


class Recipe(NamedTuple):
    """What is particular to one agent's log-in."""

    agent: str
    origin: Origin
    command: tuple[str, ...]
    terminal: bool  # the command needs one
    sandbox: Node  # a profile for the sandbox that the command runs in
    file: str  # where the agent saves its tokens
    key_field: str | None  # where it saves an API key in their place
    keep: dict[str, list[str]]  # in its other JSON files, the keys that belong to the log-in
    defaults: dict[str, dict[str, str]]  # JSON settings that select the log-in, by dotted key
    moved: dict[str, str]  # where one of those files is instead, if the variable there is set
    token_url: HostRule  # with one method and one path
    refresh_as: str  # json or form
    hosts: tuple[HostRule, ...]  # that get the access token
    login_hosts: tuple[HostRule, ...]  # allowed, and given it too, while logging in
    deny: tuple[HostRule, ...]

    def stored(self) -> Credential:
        name, hosts = f"STOCKADE_LOGIN_{self.agent.upper()}", (*self.hosts, self.token_url)
        source = Source(STORED_LOGIN, (self.agent,))
        return Credential(name, source, hosts, self.origin, exclusive=True, file=self.file)

    def new(self) -> Credential:
        name, _, hosts, origin, *_ = self.stored()
        return Credential(
            name, Source(NEW_LOGIN, (self.agent,)), (*hosts, *self.login_hosts), origin
        )


def load(agent: str, home: str, cache: Cache) -> Recipe:
    if not (path := (known := names_in(LOGINS)).get(agent)):
        raise StockadeError(f"Stockade knows no log-in for '{agent}'", hint=nearest(agent, known))
    top = document.parse(read_regular(path, document.MAX_BYTES), path, cache)
    fields = dict.fromkeys(_KEYS, Node(None, top.origin, "")) | top.fields(_KEYS)

    def hosts(key: str) -> tuple[HostRule, ...]:
        return tuple(host_rules(fields[key], deny=key == "deny", keys=("methods", "paths")))

    def by_file(key: str) -> list[tuple[str, Node]]:
        return [(home + name[1:], node) for name, node in fields[key].fields().items()]

    url = fields["token_url"].text()
    token_url = host_rule(fields["token_url"], url, deny=False, whole_host=True)
    return Recipe(
        agent,
        top.origin,
        command=tuple(word.text() for word in fields["command"].items()),
        terminal=bool(fields["terminal"].value) and values.boolean(fields["terminal"]),
        sandbox=fields["sandbox"],
        file=home + fields["file"].text()[1:],
        key_field=fields["key_field"].value,
        keep={file: [key.text() for key in keys.items()] for file, keys in by_file("keep")},
        defaults={file: document.as_data(keys.value) for file, keys in by_file("defaults")},
        moved={file: place.text() for file, place in by_file("moved")},
        token_url=token_url._replace(methods=("POST",), paths=(split_url(url) or ())[2:]),
        refresh_as=fields["refresh_as"].choice("json", "form"),
        hosts=hosts("hosts"),
        login_hosts=hosts("login_hosts"),
        deny=hosts("deny"),
    )
