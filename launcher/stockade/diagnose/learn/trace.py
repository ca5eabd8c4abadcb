"""Reads the lines of strace. The command chose their strings, so all are printed in hex."""

import os
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

OPTIONS = ("-f", "-qq", "-xx", "--decode-fds=path,socket", "--status=successful,failed")
CALLS = ("%file", "fchdir", "connect", "bind")
MAX_ATTEMPTS = 200_000
_PATH_MAX = 4096

# In a guest the command can write whole lines, so none of these may take long on any text.
_HEX = r"((?:\\x[0-9a-f]{2})*)"
_LINE = re.compile(r"(?:\[pid +)?(\d+)\]? +(\w+)\((.*)\) += (?:-1 (E\w+))?")
_PATH = re.compile(rf'(?:(AT_FDCWD|\d{{1,10}})<{_HEX}>, )?"{_HEX}"(?!\.)')
_PEER = re.compile(rf'\d+<(TCP|socket:\[\d+\])(?>.*?port=htons\((\d{{1,5}})\)).*?"{_HEX}"')
_NEW_TCP = re.compile(r"\d+ +socket\(AF_INET6?, SOCK_STREAM[^=]*= \d+<(.*)>")
_REFUSALS = ("ENOENT", "EACCES", "EROFS", "EBUSY", "EXDEV")
_CHANGES_FOLDER = re.compile(r"(mkdir|mknod|unlink|rename|link|symlink)(at2?)?|rmdir")
_CHANGES_FILE = re.compile(r"creat|truncate|[fl]?ch(mod|own).*|f?utime.*|l?(set|remove)xattr")


class Attempt(NamedTuple):
    """Something that the command tried, and that the boundary may have refused."""

    need: str  # read, write, create, entry (a change to its folder), socket, tcp, bind or call
    target: str  # a path, an address or a system call
    port: int = 0


def _text(digits: str) -> str:
    return os.fsdecode(bytes.fromhex(digits.replace("\\x", "")))


def attempts(lines: Iterable[str], start: str, refused: Collection[str]) -> list[Attempt]:
    """What failed in a way that the boundary could have caused, and every TCP address used."""
    found: dict[Attempt, None] = {}
    folders: dict[str, str] = {}
    tcp = {"TCP"}
    for line in filter(None, map(_LINE.match, lines)):
        if max(len(found), len(folders), len(tcp)) >= MAX_ATTEMPTS:
            continue  # to the end all the same, or the command would wait for the pipe
        process, call, arguments, error = line.groups()
        if call in refused:
            found[Attempt("call", call)] = None
            continue
        if call == "socket":  # gVisor names no socket's kind where it is used
            tcp.update(new.groups() if (new := _NEW_TCP.match(line.string)) else ())
            continue
        if call in ("connect", "bind") and "sun_path=" not in arguments:
            if (peer := _PEER.match(arguments)) and peer[1] in tcp:
                need = "tcp" if call == "connect" else call
                found[Attempt(need, _text(peer[3]), int(peer[2]))] = None
            continue
        paths = []
        for descriptor, base, name in _PATH.findall(arguments)[: 1 if "exec" in call else 2]:
            if descriptor == "AT_FDCWD":
                start = folders[process] = _text(base)
            # A process that has not yet shown its folder is most likely in the last one seen.
            folder = _text(base) if descriptor else folders.get(process, start)
            paths.append(os.path.join(folder, _text(name)))
        if call == "fchdir":
            paths = [_text(base) for base in re.findall(f"<{_HEX}>", arguments)]
        if any(len(path) > _PATH_MAX for path in paths):
            continue  # each relative chdir makes all later paths longer
        if not error and call.endswith("chdir") and paths:
            start = folders[process] = paths[0]
        elif error in _REFUSALS and "sun_path=@" not in arguments:
            found |= dict.fromkeys(_needs(call, arguments, paths))
    return list(found)


def _needs(call: str, arguments: str, paths: list[str]) -> list[Attempt]:
    if call == "bind" or _CHANGES_FOLDER.fullmatch(call):
        return [Attempt("entry", p) for p in (paths if "rename" in call else paths[-1:])]
    need = "read"
    if call == "connect":
        need = "socket"
    elif call == "creat" or "O_CREAT" in arguments:
        need = "create"
    elif _CHANGES_FILE.fullmatch(call) or re.search("O_WRONLY|O_RDWR", arguments):
        need = "write"
    return [Attempt(need, path) for path in paths[:1]]
