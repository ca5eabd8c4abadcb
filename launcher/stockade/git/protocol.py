"""A push, as gitprotocol-pack(5) describes it, and the gate's verdict on it. No I/O."""

import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase

from stockade.messages import in_ascii
from stockade.policy.model import Remote
from stockade.typed import NamedTuple

RESULT = b"application/x-git-receive-pack-result"
MAX_ADVERTISEMENT = 64 * 1024 * 1024
_COMMAND = re.compile(rb"([0-9a-f]{40}|[0-9a-f]{64}) ([0-9a-f]{40}|[0-9a-f]{64}) ([^\0- \x7f]+)")
_SHALLOW = re.compile(rb"shallow [0-9a-f]{40,64}")
_ODD_REF = re.compile(r"\.\.|//|/\.|@\{|[~^:?*\[\\]|[/.]$")


class Update(NamedTuple):
    """A ref, and the ids that a push moves it from and to."""

    old: str
    new: str
    ref: str


class Commands(NamedTuple):
    """What a push asks for, ahead of its pack."""

    updates: list[Update]
    capabilities: list[bytes]
    end: int  # where the pack begins


def packet(data: bytes) -> bytes:
    return b"%04x%s" % (len(data) + 4, data)


def packets(data: bytes) -> Iterator[tuple[bytes, int]]:
    """Each with the offset after it, up to and including the empty one that ends a list."""
    at, size = 0, 1
    while size:
        if not re.fullmatch(rb"[0-9a-f]{4}", data[at : at + 4]):
            raise ValueError("not git's protocol")
        size = int(data[at : at + 4], 16)
        if 0 < size <= 4 or at + size > len(data):
            raise ValueError("not git's protocol")
        yield data[at + 4 : at + size], (at := at + (size or 4))


def read_list(read: Callable[[int], bytes], limit: int) -> bytes:
    """From a stream, the packets up to and including the empty one, and no byte more."""
    data, size = bytearray(), 1
    while size:
        if len(head := read(4)) < 4:
            raise EOFError
        if not re.fullmatch(rb"[0-9a-f]{4}", head) or 0 < (size := int(head, 16)) <= 4:
            raise ValueError("not git's protocol")
        if len(data) + size > limit:
            raise ValueError("it names too many refs")
        if len(line := read(max(size - 4, 0))) < size - 4:
            raise EOFError
        data += head + line
    return bytes(data)


def parse_commands(data: bytes) -> Commands:
    *lines, (_, end) = packets(data)
    updates, capabilities = [], []
    for line, _ in lines:
        command, _, offered = line.removesuffix(b"\n").partition(b"\0")
        capabilities += offered.split()
        if found := _COMMAND.fullmatch(command):
            updates.append(Update(*(part.decode() for part in found.groups())))
        elif not _SHALLOW.fullmatch(command):
            raise ValueError("not a plain push: it is signed, or malformed")
    return Commands(updates, capabilities, end)


def refusal(remotes: list[Remote], commands: Commands, update: Update) -> str | None:
    patterns = [pattern for remote in remotes for pattern in remote.push]
    branch, origin = update.ref.removeprefix("refs/heads/"), remotes[0].host.origin
    if b"push-options" in commands.capabilities:
        return "push options are not allowed"  # forges merge and run jobs on their word
    if branch == update.ref or _ODD_REF.search(update.ref):
        return f"{origin} allows pushing branches only"
    if not update.new.strip("0"):
        return f"{origin} allows no deletions"
    if not any(fnmatchcase(branch, pattern) for pattern in patterns):
        return f"{origin} allows pushing only to {', '.join(patterns)}"
    return None


def may_force(remotes: list[Remote], update: Update) -> bool:
    """Entries add up, so it is enough that one which allows the branch does."""
    branch = update.ref.removeprefix("refs/heads/")
    return any(r.force and any(fnmatchcase(branch, each) for each in r.push) for r in remotes)


def report(commands: Commands, reasons: Iterable[str]) -> bytes:
    """What a server sends when it takes none of the updates. git prints each reason."""
    lines = [b"unpack ok\n"]
    for update, reason in zip(commands.updates, reasons, strict=True):
        text = in_ascii(reason)
        lines.append(f"ng {update.ref[:4096]} Stockade: {text[:1000]}\n".encode())
    parts = [*map(packet, lines), b"0000"]
    if {b"side-band", b"side-band-64k"} & {*commands.capabilities}:
        parts = [*(packet(b"\1" + part) for part in parts), b"0000"]
    return b"".join(parts)


def read_report(data: bytes, commands: Commands) -> list[str]:
    """The server's complaints. None means that it took every update."""
    remarks = b""
    if {b"side-band", b"side-band-64k"} & {*commands.capabilities}:
        bands = [line for line, _ in packets(data) if line]
        remarks = b"".join(line[1:] for line in bands if line[0] != 1)
        data = b"".join(line[1:] for line in bands if line[0] == 1)
    lines = [line.decode(errors="replace").strip() for line, _ in packets(data or b"0000")]
    if all(f"ok {update.ref}" in lines for update in commands.updates):
        return []
    faults = [line for line in lines if line and line != "unpack ok" and line[:3] != "ok "]
    return [*faults, *remarks.decode(errors="replace").splitlines()] or ["it reported nothing"]


def without_thin_packs(advertisement: bytes) -> bytes:
    """Asks the client for whole objects: a delta on what only the server has cannot be read."""
    *_, (_, start) = packets(advertisement) if advertisement[4:5] == b"#" else [(b"", 0)]
    for line, end in packets(advertisement[start:]):
        if b"\0" in line:
            before, after = (
                advertisement[: start + end - len(line) - 4],
                advertisement[start + end :],
            )
            return before + packet(line.replace(b"\0", b"\0no-thin ", 1)) + after
    return advertisement
