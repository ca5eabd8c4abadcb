"""Whether a push is a fast-forward, with no copy of the repository. No I/O.

The commits in its pack prove their own parents, by their ids. Where they lead on to commits that
only the server has, the server is asked to fetch the branch for someone who has those. It has
nothing to send exactly if they include the branch.
"""

import re
from collections.abc import Iterable, Mapping

from stockade.git.protocol import Update, packet

_MAX_TIPS = 256
_MAX_REPLY = 1024 * 1024
_PACK_HEAD = 12
_PARENTS = re.compile(rb"tree [0-9a-f]{40,64}\n((?:parent [0-9a-f]{40,64}\n)*+)")


def parents(commit: bytes) -> list[str]:
    """As for git, only the lines right after the tree's count."""
    found = _PARENTS.match(commit)
    return found[1].decode().split()[1::2] if found else []


def tips(commits: Mapping[str, list[str]], update: Update) -> list[str]:
    """The ancestors of the new commit at which the pack ends. Only the old one, if it is met."""
    reached, seen = [update.new], {update.new}
    for name in reached:
        for parent in (each for each in commits.get(name, ()) if each not in seen):
            reached.append(parent)
            seen.add(parent)
    if update.old in seen:
        return [update.old]
    return [name for name in reached if name not in commits and len(name) == len(update.old)]


def question(old: str, held: list[str]) -> bytes:
    """For git-upload-pack, in the first version of the protocol, which every server speaks."""
    options = "multi_ack_detailed side-band-64k no-progress ofs-delta"
    options += " object-format=sha256" * (len(old) == 64)
    haves = (packet(f"have {name}\n".encode()) for name in held[:_MAX_TIPS])
    want = packet(f"want {old} {options}\n".encode())
    return b"".join((want, b"0000", *haves, packet(b"done\n")))


def sends_nothing(reply: Iterable[bytes]) -> bool:
    """It reads only as far as the pack's count of objects. ValueError if there is no pack."""
    data, pack, room = b"", b"", _MAX_REPLY
    for part in reply:
        data, room = data + part, room - len(part)
        while re.match(rb"[0-9a-f]{4}", data) and len(data) >= (size := int(data[:4], 16)):
            line, data = data[4:size], data[max(size, 4) :]
            if line.startswith((b"ERR", b"\3")):
                raise ValueError("the server does not have the branch at that commit")
            pack += line[1:] if line.startswith(b"\1") else b""
            if len(pack) >= _PACK_HEAD:
                return _is_empty(pack)
        if len(data) >= _PACK_HEAD and not re.match(rb"[0-9a-f]{4}", data):
            return _is_empty(data)  # a server without side bands
        if room < 0:
            break
    raise ValueError("the server sent no pack")


def _is_empty(pack: bytes) -> bool:
    if not pack.startswith(b"PACK"):
        raise ValueError("the server sent no pack")
    return pack[8:_PACK_HEAD] == bytes(4)
