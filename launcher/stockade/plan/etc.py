"""The files of /etc that a sandbox needs its own version of."""

import os
import pwd
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase

from stockade.fs.files import read_regular
from stockade.fs.links import resolve
from stockade.gateway import DNS_ADDRESS
from stockade.plan.access import Access, Rules
from stockade.plan.model import Mount, Type
from stockade.policy.model import Origin

_MAX_BYTES = 1024 * 1024
_NAMES = Origin("names are looked up through the gateway")
_SSH = Origin("ssh refuses a file whose owner the sandbox cannot name")


def _stand_in(path: str, content: bytes, rules: Rules) -> list[Mount]:
    """Put content where a path leads, such as into the /run of systemd-resolved."""
    found = resolve(path)
    access = rules.verdict(found.path).access
    if found.closed or access is Access.HIDDEN or (access.visible and not stat.S_ISREG(found.mode)):
        return []
    missing = (link for link in found.links if not rules.verdict(link.path).access.visible)
    return [
        Mount(Type.FILE, found.path, _NAMES, folder=False, content=content),
        *(Mount(Type.LINK, link.path, _NAMES, link.text, folder=False) for link in missing),
    ]


def name_service(rules: Rules) -> tuple[str, list[Mount]]:
    """The DNS stub's address, and files that send every lookup there."""
    # Without `search .` the C library would also try each name under this machine's domain.
    files = _stand_in("/etc/resolv.conf", f"nameserver {DNS_ADDRESS}\nsearch .\n".encode(), rules)
    address = DNS_ADDRESS if files else "127.0.0.1"  # where resolvers ask when they have no file
    own = re.sub(r"[^\w.-]", "", os.uname().nodename, flags=re.ASCII)
    hosts = f"127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n127.0.0.1 {own}\n"
    files += _stand_in("/etc/hosts", hosts.encode(), rules)
    with suppress(FileNotFoundError, PermissionError):
        switch = read_regular("/etc/nsswitch.conf", _MAX_BYTES)
        if not re.search(rb"(?m)^hosts:\s+files\s+dns\s*$", switch):
            others = re.sub(rb"(?m)^\s*hosts\s*:.*", b"", switch)
            files += _stand_in("/etc/nsswitch.conf", others + b"\nhosts: files dns\n", rules)
    return address, files


def ssh_drop_ins(rules: Rules) -> Iterator[Mount]:
    """Copies that the user owns. Inside, root's files belong to `nobody`."""
    pending, seen = ["/etc/ssh/ssh_config"], set[str]()
    while pending:
        found = resolve(pending.pop())
        public = stat.S_ISREG(found.mode) and found.mode & stat.S_IROTH
        if found.path in seen or not public or rules.verdict(found.path).access is not Access.READ:
            continue
        content = read_regular(found.path, _MAX_BYTES)
        if seen:  # ssh does not ask who owns the first
            yield Mount(Type.FILE, found.path, _SSH, folder=False, content=content)
        seen.add(found.path)
        for line in re.findall(rb"(?mi)^[ \t]*include[ \t=]+(.*)", content):
            for word in os.fsdecode(line).replace('"', "").split():
                folder, pattern = os.path.split(os.path.join("/etc/ssh", word))
                with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                    names = (name for name in os.listdir(folder) if fnmatchcase(name, pattern))
                    pending += (f"{folder}/{name}" for name in names)


def account(home: str, rules: Rules) -> Iterator[Mount]:
    """A user from a company directory has no name inside, and ssh, git and Node need one."""
    found = os.path.realpath("/etc/passwd")
    if not rules.verdict(found).access.visible:
        return
    with open(found, "rb") as file:
        known = file.read()
    if not re.search(rb"(?m)^[^:\n]*:[^:\n]*:%d:" % os.getuid(), known):
        try:
            name = pwd.getpwuid(os.getuid()).pw_name
        except KeyError:
            name = "user"
        line = os.fsencode(f"{name}:x:{os.getuid()}:{os.getgid()}::{home}:/bin/sh\n")
        yield Mount(Type.FILE, found, Origin("the user's name"), folder=False, content=line + known)
