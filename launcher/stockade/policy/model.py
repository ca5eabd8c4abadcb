"""The merged, validated profile. Every rule remembers where it was written."""

from collections.abc import Mapping
from enum import Enum

from stockade.errors import StockadeError
from stockade.policy import templates
from stockade.typed import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

if TYPE_CHECKING:
    from ipaddress import IPv4Network, IPv6Network

T = TypeVar("T")


class Origin(NamedTuple):
    """Where a rule was written."""

    source: str  # a file, a flag, or the reason for a rule that Stockade adds
    line: int = 0

    def __str__(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source

    def error(self, message: str, hint: str) -> StockadeError:
        if len(message) > 1000:  # it quotes a value, and the verdict may come after that
            message = f"{message[:200]}...{message[-200:]}"
        return StockadeError(message, where=self, hint=hint)


class Setting(NamedTuple, Generic[T]):
    """A value, and where it was written."""

    value: T
    origin: Origin


class Kind(Enum):
    """What a path rule asks for. The first seven are the profile's `filesystem` keys."""

    READ = "read"
    WRITE = "write"
    PROTECT = "protect"
    UNPROTECT = "unprotect"
    DENY = "deny"
    SOCKETS = "sockets"
    DEVICES = "devices"
    TRIPWIRE = "tripwire"  # its content is watched for in outgoing requests; grants nothing
    SYSTEM = "system"  # readable, as far as every user of the machine may read it
    TOOL = "tool"  # readable, because a program lives there
    PRIVATE = "private"  # the sandbox has its own in place of the host's
    SECRET = "secret"  # hidden unless this very path is granted
    GUARD = "guard"  # read-only unless this very path is unprotected
    LOOKALIKE = "lookalike"  # only finds what a restriction may have been meant for

    __hash__ = object.__hash__  # Enum's own is written in Python, and each verdict needs dozens


class PathRule(NamedTuple):
    """A rule on a path or a pattern, before any link is resolved."""

    kind: Kind
    base: str  # absolute and literal; empty for a built-in pattern that holds in every grant
    pattern: tuple[str, ...]  # the names from the first wildcard on
    origin: Origin

    def __str__(self) -> str:
        names = "/".join(self.pattern).replace(WILDCARD, "*")
        return f"{self.base.rstrip('/')}/{names}" if self.base and names else self.base or names


class Entry(NamedTuple):
    """A path rule as a profile or a flag spells it."""

    rule: PathRule
    text: str  # with its variables filled in, and WILDCARD for `*`
    folder: str  # where it starts, if it is relative


RESTRICTIONS = (Kind.DENY, Kind.PROTECT, Kind.TRIPWIRE)
DEFAULT_LOG_LIMIT = 1024**3
SHORTEST_PRIVATE = 8  # bytes: a shorter private file cannot be recognised in a request
GPU = "gpu"  # as the base of a device rule, every graphics and compute card

# Stands for `*` in a pattern. No path holds it, so a `*` in a variable's value stays a letter.
WILDCARD = "\0"
ANY_DEPTH = WILDCARD * 2
ANY_CASE = "/"  # before a name in a pattern, it makes letter case not count


class HostRule(NamedTuple):
    """Hosts and ports, or only some of the requests to them."""

    host: str  # a name, `*.suffix`, `*`, an address or a range
    ports: tuple[int, ...]  # empty for any port
    origin: Origin
    network: "IPv4Network | IPv6Network | None" = None
    methods: tuple[str, ...] = ()  # empty for any
    paths: tuple[str, ...] = ()  # empty for any
    inspect: bool = True  # False exempts it from `inspect: all`
    plain: bool = False  # it was written as an http:// URL
    encoded_slashes: bool = False  # its server takes %2F as a letter of a segment
    graphql: tuple[str, ...] = ()  # the kinds of operation; empty for any request

    @property
    def narrow(self) -> bool:
        """Is it about some requests only?"""
        return bool(self.methods or self.paths)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        words = [f"{host}:{','.join(map(str, self.ports)) or '*'}", *self.methods, *self.paths]
        words += [f"(GraphQL {', '.join(self.graphql)})"] * bool(self.graphql)
        words += ["(with encoded slashes)"] * self.encoded_slashes
        return " ".join(words) + " (not inspected)" * (not self.inspect)


class Source(NamedTuple):
    """Where a credential's value is read from."""

    kind: str  # env, file, command, aws, or registry
    words: tuple[str, ...]  # the name, the path, the arguments, or the AWS profile
    field: tuple[str, ...] = ()  # the keys that lead to the value, if the text is JSON
    ttl: float = 300  # seconds for which a command's answer is used


_AWS_SOURCES = (
    *("AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN", "AWS_CREDENTIAL_EXPIRATION", "AWS_SECRET_KEY"),
    *("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    *("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"),
    *("AWS_CONTAINER_AUTHORIZATION_TOKEN", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
)


class Credential(NamedTuple):
    """A secret that stays outside, and the hosts to which the gateway may send it."""

    name: str
    source: Source
    hosts: tuple[HostRule, ...]
    origin: Origin
    optional: bool = False
    exclusive: bool = False
    file: str | None = None  # where a file with the placeholder appears inside
    template: str | None = None
    carried: bool = False  # it was found in an agent's settings, and nobody declared it
    kind: str = "token"  # or aws, or oauth, whose token_url is the last of its hosts
    query: tuple[str, ...] = ()  # the parameters of a URL that it may go in
    field: str = ""  # of a request to its token_url, the one that it may go in
    reveal: tuple[str, ...] = ()  # AWS operations whose new credentials may come in

    @property
    def variables(self) -> tuple[str, ...]:
        """Those that hold its placeholders."""
        return (self.name, "AWS_ACCESS_KEY_ID") if self.kind == "aws" else (self.name,)

    @property
    def kept_out(self) -> tuple[str, ...]:
        """The launcher's variables that hold its value, or lead to it."""
        if self.kind == "aws":
            return (*self.variables, *_AWS_SOURCES)
        return self.source.words[:1] if self.source.kind == "env" else ()


class SshAddress(NamedTuple):
    """A remote over SSH, as git would hand it to ssh."""

    text: str  # as it was written
    destination: str
    port: int  # 0 leaves it to the user's ssh config
    path: str


class Remote(NamedTuple):
    """One entry of `git`."""

    host: HostRule
    path: str  # the repository's, without `.git`
    push: tuple[str, ...]
    hold: bool
    credential: str | None
    user: str
    force: bool = True
    ssh: SshAddress | None = None

    def is_same(self, other: "Remote") -> bool:
        """Does the other entry name the same repository, by the same kind of connection?"""
        places = {(r.host.host, r.host.ports, r.path, bool(r.ssh)) for r in (self, other)}
        return len(places) == 1


class Published(NamedTuple):
    """A port of this machine's loopback that leads to one inside."""

    host: int  # 0 for any that is free
    inside: int

    def __str__(self) -> str:
        return str(self.host) if self.host == self.inside else f"{self.host}:{self.inside}"


class Gateway(NamedTuple):
    """What the gateway enforces beside the host lists."""

    publish: tuple[Setting[Published], ...] = ()
    ca: tuple[Setting[str], ...] = ()
    unlisted: Setting[str] = Setting("deny", Origin("the default"))
    ask_timeout: Setting[float] = Setting(60, Origin("the default"))
    inspect: Setting[str] = Setting("auto", Origin("the default"))
    trusted: tuple[HostRule, ...] = ()
    credentials: tuple[Credential, ...] = ()
    git: tuple[Remote, ...] = ()
    signing: Setting[bool] = Setting(False, Origin("the default"))


class Guard(NamedTuple):
    """An allowed system call that fails when all the conditions on its arguments hold."""

    call: str
    errno: int
    conditions: tuple[tuple[int, str, int, int], ...]  # argument, comparison, mask, value


class Syscalls(NamedTuple):
    """A seccomp policy."""

    name: str
    allow: tuple[str, ...]
    refuse: tuple[str, ...]
    guards: tuple[Guard, ...]
    user_namespaces: bool


class Conventions(NamedTuple):
    """Lists of names from the base profile that steer the search for tools and secrets."""

    shared_prefixes: tuple[str, ...] = ()
    dependency_folders: tuple[str, ...] = ()
    template_endings: tuple[str, ...] = ()
    checkouts: tuple[str, ...] = ()
    local_settings: tuple[str, ...] = ()


class Setup(NamedTuple):
    """What was read of the user's own set-up of an agent. It holds no secret."""

    variables: dict[str, str]  # the agent's folder variables that are set, with their values inside
    moved: dict[str, str]  # those folders, and where they are outside
    carry: list[str]  # readable inside
    commands: list[tuple[list[str], str]]  # each with the setting that names it
    paths: list[tuple[str, str]]
    seeds: dict[str, bytes]  # copies for the private home
    history: list[tuple[str, str, dict[str, Any]]]  # outside, inside, and the profile's entry
    left_out: list[str]
    warnings: list[str]


class Agent(NamedTuple):
    """What an agent's built-in profile knows of its files and of its own sandbox."""

    origin: Origin
    data: dict[str, Any]  # the keys that host/setup reads
    setup: Setup
    project_folders: tuple[str, ...]  # protected ones that it writes, so they exist during a run
    login: tuple[str, ...]  # files that show a log-in made inside
    sandbox_files: tuple[str, ...]  # the project's files that can switch its own sandbox on
    sandbox_on_if: tuple[str, ...]
    sandbox_off_by: tuple[str, ...]  # arguments that overrule them
    sandbox_refused: tuple[str, ...]  # arguments that nothing can overrule


_ALSO_LOCKED_BY = {
    "filesystem.write": ("filesystem.read",),
    "filesystem.sockets": ("filesystem.read",),
    "network.forward": ("network.allow",),
    "network.registries": ("network.allow",),
    "signing": ("credentials",),
}


class Managed(NamedTuple):
    """The administrator's files, the keys that they lock, and what those locks dropped."""

    files: tuple[str, ...] = ()
    locks: dict[str, Origin] = {}  # noqa: RUF012
    dropped: tuple[str, ...] = ()
    idle: tuple[str, ...] = ()  # those of them that change nothing, and so need no warning
    digest: str | None = None  # of the first file's bytes

    def forbids(self, *keys: str) -> str:
        """The words to say in place of any advice to add to these keys, or "" if that is open."""
        bound = (each for key in keys for each in (key, *_ALSO_LOCKED_BY.get(key, ())))
        key = next((each for each in bound if each in self.locks), None)
        return f"only the administrator can change that: {key} is locked" if key else ""


class Policy(NamedTuple):
    """All the layers, merged. It holds no value of a credential, nor of a variable in `env.set`."""

    workspace: Setting[str]
    home: Setting[str]
    seccomp: Setting[Syscalls]
    time: Setting[float] | None
    paths: tuple[PathRule, ...]
    allow: tuple[HostRule, ...]
    deny: tuple[HostRule, ...]
    env_pass: tuple[Setting[str], ...]
    env_templates: dict[str, Setting[str]]  # `env.set` as written: `${NAME}` may be a secret
    env_deny: tuple[Setting[str], ...]
    conventions: Conventions
    files: tuple[str, ...]  # every file that the policy was read from
    gateway: Gateway = Gateway()
    limits: dict[str, Setting[float]] = {}  # noqa: RUF012  # all but time
    registries: tuple[Setting[str], ...] = ()  # their rules are among the others once loaded
    generated: dict[str, Setting[str]] = {}  # noqa: RUF012  # the package managers' settings inside
    agents: tuple[Agent, ...] = ()
    managed: Managed = Managed()
    warnings: tuple[str, ...] = ()
    size: int = 0  # of its files, as `document.MAX_SIZE` counts
    entries: tuple[Entry, ...] = ()  # the `filesystem` rules of all but the built-in profiles
    stand_ins: dict[str, Setting[str]] = {}  # noqa: RUF012  # a hidden file, and the one shown there
    audit: Setting[str] | None = None  # a folder that gets a copy of each run's log
    isolation: Setting[str] = Setting("namespaces", Origin("the default"))
    vm: dict[str, Setting[str]] = {}  # noqa: RUF012  # `kernel`; `emulate`, which is empty for no

    def variables(self, environ: Mapping[str, str]) -> dict[str, Setting[str]]:
        """The values of `env.set`. A flag's text has been through the shell, and stays as it is."""
        found = {}
        for name, (text, origin) in self.env_templates.items():
            value = templates.fill(text, environ, origin.error, True) if origin.line else text
            if value is not None:
                found[name] = Setting(value, origin)
        return found

    def agent_for(self, program: str) -> Agent | None:
        name = f"/{program.rpartition('/')[2]}.yaml"
        return next((agent for agent in self.agents if agent.origin.source.endswith(name)), None)

    @property
    def inspects(self) -> bool:
        """Might the gateway have to end TLS? Even a remote over SSH limits pushes over HTTPS."""
        return (
            self.gateway.inspect.value == "all"
            or bool(self.gateway.credentials or self.gateway.git)
            or any(rule.narrow for rule in (*self.allow, *self.deny))
            or any(rule.kind is Kind.TRIPWIRE for rule in self.paths)
        )


class Places(NamedTuple):
    """The folders that a profile's paths and names are read against."""

    workspace: str
    start: str  # where the command starts
    home: str
    config: str
    typed: str  # the workspace as the user named it, links included
