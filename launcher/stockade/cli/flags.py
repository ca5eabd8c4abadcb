"""The options of `run` and of the commands that share them, as data.

Importing click takes a fifth of a start, so a plain `run` is read from these tables directly.
Anything else, and every mistake, goes to click, which is built from the same tables.
"""

from collections.abc import Iterator, Sequence

from stockade.errors import StockadeError
from stockade.policy.layers import Flag
from stockade.typed import Any, NamedTuple


class Option(NamedTuple):
    """One option of the command line."""

    names: str
    metavar: str | None  # None for a switch
    help: str
    keys: tuple[str, ...] = ()  # the profile key that it sets
    multiple: bool = False

    @property
    def dest(self) -> str:
        return self.names.split()[-1].lstrip("-").replace("-", "_")


def _sets(key: str, name: str, metavar: str, text: str) -> Option:
    return Option(name, metavar, text, tuple(key.split(".")), multiple=True)


WORKSPACE = Option("-C --workspace", "DIR", "Use DIR as the workspace, and start there.")
POLICY = (
    Option("-p --profile", "NAME|FILE", "Add a profile.", multiple=True),
    WORKSPACE,
    _sets("filesystem.read", "--read", "PATH", "Grant reading."),
    _sets("filesystem.write", "--write", "PATH", "Grant reading and writing."),
    _sets("filesystem.protect", "--protect", "PATH", "Keep a path read-only."),
    _sets("filesystem.deny", "--deny", "PATH", "Hide a path."),
    _sets("filesystem.stand_in", "--stand-in", "PATH=FILE", "Hide PATH, and show FILE there."),
    _sets("network.allow", "--allow-host", "HOST", "Allow HOST[:PORT], *.DOMAIN or a range."),
    _sets("network.deny", "--deny-host", "HOST", "Refuse a host, whatever allows it."),
    _sets("network.forward", "--forward", "PORT", "Reach this machine's loopback PORT inside."),
    _sets(
        "network.publish",
        "--publish",
        "PORT",
        "Open a port inside to this machine. Also HOST:INSIDE, and ranges.",
    ),
    _sets("env", "--env", "NAME[=VALUE]", "Pass or set a variable."),
    _sets("home", "--home", "HOME", "project, temporary or shared:NAME."),
    _sets("isolation", "--isolation", "KIND", "namespaces, gvisor or vm."),
    _sets("seccomp", "--seccomp", "POLICY", "default, strict, nested or a file."),
    _sets("limits.time", "--timeout", "TIME", "End the run after a time such as 90s or 2h."),
    Option("--review", None, "Hold every change back until it is applied."),
    Option("--no-project-profile", None, "Leave out stockade.yaml."),
)
LINE = Option("-c", "STRING", "Run a shell line.")
RUN = (
    *POLICY,
    LINE,
    Option("--detach", None, "Print the run's id, and go on in the background."),
    Option("--name", "NAME", "Name the run, for exec, attach, stop and the others."),
    Option("--audit", "FILE", "Append the audit log to FILE as well."),
    Option("--report", "FILE", "At the end, write how the run went to FILE, as JSON."),
    Option("--resume", "RUN", "Go on from the changes that a review run holds, or the latest."),
    Option("--fail-on-block", None, "Exit 123, not 0, if anything was refused or quarantined."),
    Option("-q --quiet", None, "Print no warnings and no network summary."),
)


def read_plain_run(arguments: Sequence[str]) -> dict[str, Any] | None:
    """What click would make of them, or None unless each option is a word of its own."""
    by_name = {name: option for option in RUN for name in option.names.split()}
    given: dict[str, Any] = {
        o.dest: () if o.multiple else None if o.metavar else False for o in RUN
    }
    rest = list(arguments)
    while rest and rest[0].startswith("-"):
        if (word := rest.pop(0)) == "--":
            break
        option = by_name.get(word)
        if not option or (option.metavar and not rest):
            return None
        value = rest.pop(0) if option.metavar else True
        given[option.dest] = (*given[option.dest], value) if option.multiple else value
    given["words"] = tuple(rest)
    return given if names_one_command(given) else None


def names_one_command(given: dict[str, Any]) -> bool:
    """A detached run needs none."""
    count = (given["c"] is not None) + bool(given["words"])
    return count == 1 or (count == 0 and given["detach"])


def argv(given: dict[str, Any]) -> tuple[str, ...]:
    return tuple(given["words"]) if given["c"] is None else ("/bin/sh", "-c", "--", given["c"])


def as_layer(given: dict[str, Any]) -> Iterator[Flag]:
    if given["review"]:
        yield Flag("--review", ("workspace",), "review")
    for option in POLICY:
        for value in given[option.dest] if option.keys else ():
            if option.dest == "stand_in":
                path, _, file = value.partition("=")
                if not (path and file):
                    hint = "write it as in: --stand-in .env=.env.example"
                    raise StockadeError(
                        f"'{value}' is not PATH=FILE", where=option.names, hint=hint
                    )
                yield Flag(option.names, (*option.keys, path), file)
            elif option.keys != ("env",):
                yield Flag(option.names, option.keys, value)
            elif "=" in value:
                name, _, text = value.partition("=")
                yield Flag(option.names, ("env", "set", name), text)
            else:
                yield Flag(option.names, ("env", "pass"), value)
