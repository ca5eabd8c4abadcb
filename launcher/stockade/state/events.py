"""The events of the audit log. Each is stored under its class's name, in lower case.

docs/audit-log.md says what the fields mean. `count` is how many like events a line stands for.
"""

# mypy: disable-error-code="assignment"
# The stored field `count` hides the tuple method of that name.

from stockade.typed import Any, NamedTuple

ALLOW, DENY = "allow", "deny"


class Start(NamedTuple):
    """The command is released."""

    program: str
    workspace: str
    user: str | None = None
    machine: str | None = None
    version: str | None = None
    policy: str | None = None  # a digest
    managed: str | None = None  # the digest of the administrator's file


class End(NamedTuple):
    """The run has ended. There is an error if Stockade stopped it."""

    status: int
    error: str | None = None


class Exec(NamedTuple):
    """A further command is about to start, or a file to be read or written for the API."""

    action: str  # run, read or write
    subject: str  # the program, or the file


class Exit(NamedTuple):
    """A further command has ended, by the sandbox's own account."""

    program: str
    status: int


class Connect(NamedTuple):
    """A connection is allowed or refused."""

    route: str
    host: str
    port: int
    decision: str
    reason: str
    rule: str | None = None
    hint: str | None = None
    count: int = 1
    withdraws: bool = False  # the connection's earlier `allow`, under which it has sent nothing


class Lookup(Connect):
    """The DNS stub refuses a name."""

    __slots__ = ()


class Request(NamedTuple):
    """An inspected request is refused, or its reply begins."""

    route: str
    host: str
    port: int
    decision: str
    reason: str
    rule: str | None
    hint: str | None
    method: str
    path: str | None
    status: int | None
    credential: str | None
    count: int = 1


class Ask(NamedTuple):
    """A connection starts to wait for `stockade approve`."""

    route: str
    host: str
    port: int


class Allow(NamedTuple):
    """A rule is added during the run."""

    value: str
    rule: str


class Publish(NamedTuple):
    """A port of this machine starts to lead to one inside."""

    port: int
    inside: int
    rule: str

    @property
    def address(self) -> str:
        return f"port {self.inside} is published as localhost:{self.port}"


class Hint(NamedTuple):
    """Something inside meets the boundary with no request to refuse. A flag would mend it."""

    kind: str
    value: str
    hint: str

    @property
    def cause(self) -> str:
        several = "," in self.value
        return {
            "listening": "a server listens on port {}, inside the sandbox only",
            "called": "the sandbox called localhost:{}, and cannot reach this machine's",
            "replaced": "the token server has replaced the refresh token {}",
            "hidden": "one of {} was opened, and is hidden"
            if several
            else "{} was opened, and is hidden",
        }[self.kind].format(self.value)


class Unreachable(NamedTuple):
    """An allowed host cannot be reached."""

    route: str
    host: str
    port: int
    reason: str


class Close(NamedTuple):
    """A connection ends, having carried this many bytes from and to the sandbox."""

    route: str
    host: str
    port: int
    sent: int
    received: int


class Signature(NamedTuple):
    """A commit or a tag is signed with the user's key. The value is its id, once signed."""

    kind: str
    value: str
    rule: str


class Error(NamedTuple):
    """The gateway meets an exception that it did not expect."""

    error: str
    count: int = 1


class Quarantine(NamedTuple):
    """A new protected file is moved out of the workspace."""

    path: str
    rule: str


class Commit(NamedTuple):
    """A new commit touches protected paths."""

    commit: str
    paths: list[str]


class Notice(NamedTuple):
    """A change that stays would mislead the host's git, or be run by it."""

    path: str
    rule: str


class Remount(NamedTuple):
    """A mount is put back on a path that the host replaced."""

    path: str


class Cover(NamedTuple):
    """A file that the host made during the run is made read-only inside, or hidden."""

    path: str
    access: str
    reason: str


class Relink(NamedTuple):
    """A protected link is put back."""

    path: str


class Agent(NamedTuple):
    """In a graph's own log: an agent's state changes."""

    program: str
    value: str
    reason: str | None
    agent_run: str | None


Decided = Connect | Lookup | Request
Traffic = Decided | Ask | Unreachable | Close
FileEvent = Quarantine | Commit | Notice | Remount | Cover | Relink
_Life = Start | End | Exec | Exit
Event = _Life | Traffic | Allow | Publish | Hint | Signature | Error | FileEvent | Agent

_TYPES = {kind.__name__.lower(): kind for kind in Event.__args__}
_OMITTED = (("count", 1), ("error", None), ("withdraws", False))


def to_json(event: Event) -> dict[str, Any]:
    fields = {name: v for name, v in event._asdict().items() if (name, v) not in _OMITTED}
    return {"event": type(event).__name__.lower(), **fields}


def from_json(stored: dict[str, Any]) -> Event | None:
    """None for an event that this release does not know. Unknown fields are left out."""
    if not (kind := _TYPES.get(stored["event"])):
        return None
    event: Event = kind(*(stored.get(n, kind._field_defaults.get(n)) for n in kind._fields))
    return event
