"""What the sandbox's git asks of ssh. It only selects a `git` entry, and is never run. No I/O."""

import json
import shlex

from stockade.policy.hosts import parse_host, parse_port
from stockade.policy.model import Remote
from stockade.typed import NamedTuple

MAX_BYTES = 16384
_FIELDS = ("host", "port", "user", "command", "protocol")
_WORDS = {"git-lfs-authenticate": 3, "git-lfs-transfer": 3}  # any other has a path alone


class Command(NamedTuple):
    """A service on a repository. For any other command line, the service is `-`."""

    host: str
    port: int
    user: str
    service: str
    path: str
    version: str  # of git's protocol, as GIT_PROTOCOL has it

    def is_at(self, remote: Remote) -> bool:
        return (self.host, self.port) == (remote.host.host, remote.host.ports[0])

    def names(self, remote: Remote) -> bool:
        """In any of the spellings that forges take for the same."""
        path = "/" + self.path.strip("/").removesuffix(".git")
        return path == remote.path and (self.user == remote.user or "" in (self.user, remote.user))


def read(body: bytes) -> Command:
    try:
        fields = json.loads(body)
        host, port, user, line, version = texts = [fields[name] for name in _FIELDS]
        if not all(isinstance(each, str) for each in texts):
            raise TypeError
        host, port, words = str(parse_host(host)), parse_port(port), shlex.split(line)
    except (ValueError, LookupError, TypeError, RecursionError):
        raise ValueError("not a command for ssh") from None
    fits = words and len(words) == _WORDS.get(words[0], 2) and words[0].startswith("git-")
    service, path = words[:2] if fits else ("-", "")
    known = version in ("version=1", "version=2")
    return Command(host, port, user, service, path, version if known else "")
