"""The two files that explain the boundary to whoever is inside it. The gateway adds to both."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from stockade.errors import StockadeError
from stockade.fs.paths import within
from stockade.gateway.notes import BOUNDARY, REFUSALS, REFUSALS_HEAD, Notes
from stockade.linux import inotify
from stockade.messages import printable
from stockade.plan import outline
from stockade.plan.model import Mount, Plan, Type
from stockade.plan.mounts import mask
from stockade.policy.model import Managed, Origin, Policy
from stockade.state import audit

_ORIGIN = Origin("tells the sandbox of its boundary")
_LISTED, _MAX_NAME = 40, 300
_ADVICE = """
## When something fails

| You see | Cause | The user can |
| --- | --- | --- |
| 403 from the proxy, or a name that does not resolve | The host is not allowed. See {refusals}. | \
{host} |
| "Connection refused" on localhost | The sandbox has a loopback of its own. | {forward} |
| The user cannot open your server | Its port is not published. | {publish} |
| "No such file" for a path of the user's | It is not granted. | {read} |
| "Read-only file system", "Device or resource busy" | It is read-only or protected. | \
Make the change{write}. |
| "Permission denied", or an empty folder | It may be hidden. | Run `stockade explain PATH`. |
| A variable is missing | Few are passed in, and a hidden `.env` reads as one comment. | \
Start again with {env}`--stand-in .env=FILE` for a file of made-up values. |

`stockade learn COMMAND`, outside, finds all that a command lacks.

## Published ports, and what the user has allowed since the start

"""


def _advice(allow: str, managed: Managed) -> str:
    def unless_locked(key: str, text: str, otherwise: str = "Ask the administrator.") -> str:
        return otherwise if managed.forbids(key) else text

    write = ", or start again with `--write PATH`, which lifts no protection"
    forward = f"Run `{allow} --forward PORT`, if the server runs outside."
    return _ADVICE.format(
        refusals=REFUSALS,
        host=unless_locked("network.allow", f"Run `{allow} HOST`."),
        forward=unless_locked("network.forward", forward),
        publish=unless_locked("network.publish", f"Run `{allow} --publish PORT`."),
        read=unless_locked("filesystem.read", "Start again with `--read PATH`."),
        write=unless_locked("filesystem.write", write, ""),
        env=unless_locked("env.pass", "`--env NAME`, or ", ""),
    )


class Briefing:
    """Makes the files, which last as long as the stack."""

    def __init__(self, plan: Plan, policy: Policy, folder: str, stack: ExitStack) -> None:
        self._plan, self._folder, self._stack = plan, folder, stack
        self.mounts: list[Mount] = []
        logged = os.path.getsize(os.path.join(folder, audit.FILE_NAME))
        self.notes = Notes(folder, self._file(BOUNDARY), self._file(REFUSALS), logged)
        text = "\n".join(_boundary(plan, policy)) + "\n" + _advice(self.notes.allow, policy.managed)
        os.write(self.notes.boundary, text.encode())
        os.write(self.notes.refusals, REFUSALS_HEAD)

    def _file(self, target: str) -> int:
        path = os.path.join(self._folder, f"mounted-{os.urandom(4).hex()}")
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL, 0o444)
        self._stack.callback(os.close, descriptor)
        self._stack.callback(os.unlink, path)
        self.mounts.append(Mount(Type.BIND, target, _ORIGIN, path, folder=False))
        return descriptor

    def watch_env_files(self, gate: int) -> None:
        """One file masks them all, so an event cannot tell which was opened."""
        plan = self._plan
        masks = [
            mount.target
            for mount in plan.mounts
            if mount.content and mount == mask(mount.target, mount.origin, folder=False)
            if within(mount.target, plan.workspace)
        ]
        if not masks:
            return
        from stockade.plan.stand_ins import suggestion

        with suppress(StockadeError, OSError):  # the run can do without this hint
            self._stack.callback((opens := inotify.Inotify()).close)
            opens.watch(f"/proc/{gate}/root{masks[0]}", inotify.OPEN)
            names = sorted((os.path.relpath(path, plan.start) for path in masks), key=len)
            self.notes = self.notes._replace(
                opens=opens.descriptor,
                env_files=tuple(names[:6]),  # a hint names five, and says if there are more
                stand_in=suggestion(names[0], plan),
            )


def _section(title: str, names: list[str], nothing: str = "") -> Iterator[str]:
    """A repository chooses its files' names, so each is set apart from Stockade's own words."""
    if names or nothing:
        yield f"\n{title}:"
        for name in names[:_LISTED]:
            yield "- `{}`".format(printable(name[:_MAX_NAME]).replace("`", r"\x60"))
        if rest := len(names[_LISTED:]):
            yield f"- and {rest} more"
        yield from [f"- {nothing}"] * (not names)


def _boundary(plan: Plan, policy: Policy) -> Iterator[str]:
    files = outline.files(plan)
    kept = "kept for later runs" if plan.home_store else "lost when this run ends"
    yield "# The boundary of this run\n"
    yield "You are inside a Stockade sandbox, which cannot be changed from within. If it keeps you"
    yield "from something that you need, tell the user what and why, and do not work round it."
    yield "Stockade's commands work only outside: the user runs them in another terminal."
    yield "\n## Files\n\nOf the user's files, whatever is not listed here is absent."
    yield f"The home is the sandbox's own, and {kept}. /tmp is its own too."
    yield from _section("Writable", files.write, "none of the user's")
    yield from _section("Writable, with each change held until the user applies it", files.held)
    yield from _section("Protected: a change is refused, or held for the user", files.protected)
    yield from _section("Read-only", [*files.read, *files.system, *files.tools])
    yield from _section("Hidden", [path for path in files.hidden if within(path, plan.workspace)])
    yield from _section("Hidden, with a read-only stand-in in its place", files.stand_ins)
    if files.write:
        yield "\nA new file that the host would load or run, such as a git hook or .mcp.json, is"
        yield "moved away at once, until the user approves it. That is noted among the refusals."
    yield "\n## Network\n\nOnly TCP leaves, and only to these hosts."
    if policy.gateway.unlisted.value == "ask":
        yield "For any other, the connection waits while the user is asked."
    yield from _section("Allowed (with no port, 443 and 80)", outline.hosts(policy), "none")
    yield from _section("Denied", outline.denied_hosts(policy))
    yield from _section("The user's ports that localhost leads to", outline.forwarded(policy))
    names = [each.name for each in policy.gateway.credentials]
    yield from _section("Placeholders, which work as they are on their own hosts", names)
    if locked := list(policy.managed.locks):
        yield from _section("Keys that only the administrator can widen", locked)
