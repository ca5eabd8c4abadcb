"""What the gateway reads when it signs, runs ssh, looks for a forced push or carries LFS."""

import io
import json
import shlex

from fuzz import attempt, cut, target
from fuzz.repositories import GIT, _repository, entry, object_id, pack
from stockade.errors import StockadeError
from stockade.gateway.protocols import lfs
from stockade.git import ancestry, command, packs, protocol, signatures, ssh_commands
from stockade.git.protocol import packet
from stockade.policy import remotes
from stockade.policy.document import Node
from stockade.policy.model import Origin

_PEOPLE = b"author A <a> 1 +0000\ncommitter A <a> 1 +0000\n"
_COMMIT = b"tree " + b"1" * 40 + b"\nparent " + b"2" * 40 + b"\n" + _PEOPLE + b"\nwords\n"
_TAG = b"object " + b"1" * 40 + b"\ntype commit\ntag v1\ntagger A <a> 1 +0000\n\nwords\n"
_OBJECT = {"oid": "a" * 64, "size": 3}


@target(_COMMIT, _TAG, _COMMIT.replace(b"\n\n", b"\nmergetag object\n more\nencoding x\n\n"))
def signed_object(data):
    """Whatever is signed, git takes for that kind of object."""
    if kind := attempt(signatures.kind_of, data):
        assert b"\0" not in data and len(signatures.signed_id(data, b"a\nb\n")) in (40, 64)
        if len(data.partition(b"\n")[0]) < 50:
            with _repository() as repo:
                words = ("hash-object", "-t", kind, "--stdin")
                mixed = any(len(parent) != 40 for parent in ancestry.parents(data))
                mixed |= data[5:45].decode("latin-1") in ancestry.parents(data)  # its tree
                options = {"data": data, "folder": repo.top, "refusal": command.GitError}
                assert attempt(GIT.run, *words, **options) or mixed
    return kind


@target(
    b"\2" + (_WHOLE := entry(1, _COMMIT)) + entry(3, b"blob"),
    b"\2" + _WHOLE + entry(7, b"\x91\1\x2e\x90\x2e", object_id(b"commit", _COMMIT)),
)
def git_commits(data):
    """Each commit has the id that it is given under, and the strict reader knows it too."""
    whole = pack(data[1:], count=sum(data[:1]))
    found = dict(packs.commits(whole, 20))
    assert all(object_id(b"commit", content).hex() == name for name, content in found.items())
    if objects := attempt(packs.unpack, whole, 20):
        assert found.keys() <= {name for name, each in objects.items() if each.kind == "commit"}
    commits = {name: ancestry.parents(content) for name, content in found.items()}
    for name in commits:
        tips = ancestry.tips(commits, protocol.Update("2" * 40, name, ""))
        assert set(tips) <= {parent for each in commits.values() for parent in each}
    return found


@target(
    packet(b"ACK a common\n") + packet(b"\2hi") + packet(b"\1PACK\0\0\0\2") + packet(b"\1\0\0\0\0"),
    packet(b"NAK\n") + b"PACK\0\0\0\2\0\0\0\1",
)
def git_fetch_reply(data):
    verdict = attempt(ancestry.sends_nothing, [data])
    assert verdict == attempt(ancestry.sends_nothing, cut(data))
    assert not verdict or data.count(b"\0") >= 4
    return verdict is not None


@target(packet(b"one\n") + packet(b"two") + b"0000PACK")
def git_stream(data):
    stream = io.BytesIO(data)
    found = attempt(protocol.read_list, stream.read, len(data), refusal=(ValueError, EOFError))
    listed = attempt(list, protocol.packets(data))
    assert bool(found) == bool(listed)
    assert not found or found == data[: listed[-1][1]] == data[: stream.tell()]
    return found


_ASKED = {"host": "a.test", "port": "22", "user": "git", "protocol": "version=2"}


@target(json.dumps(_ASKED | {"command": "git-upload-pack 'a/b.git'"}).encode())
def ssh_command(data):
    if asked := attempt(ssh_commands.read, data):
        assert asked.version in ("", "version=1", "version=2") and 0 < asked.port < 65536
    return asked


@target(b"git@a.test:acme/app.git", b"ssh://me@[2001:db8::1]:2222/~me/my app")
def ssh_remote(data):
    """No part can become an option of ssh's, or leave its quotes in the server's shell."""
    text = data[:4096].decode(errors="replace")  # shlex takes quadratic time
    remote = attempt(remotes.over_ssh, Node(text, Origin("p"), ""), text, refusal=StockadeError)
    if remote:
        _, destination, _, path = remote.ssh
        assert shlex.split(f"x '{path}'") == ["x", path] and path.isprintable()
        assert not path.startswith("-") and not destination.startswith("-")
        assert not set(destination) & set(" \n'\"`$;|&%")
    return remote


@target(
    json.dumps({"operation": "upload", "objects": [_OBJECT], "ref": {"name": "a"}}).encode(),
    b'{"cursor": "a", "ref": {"name": "refs/heads/a"}}',
)
def lfs_request(data):
    if batch := attempt(lfs.read_batch, data):
        assert lfs.read_batch(lfs.write_batch(batch)) == batch
    if locks := attempt(lfs.restated_locks, data):
        assert lfs.restated_locks(locks) == locks
    return batch or locks


_ACTION = {"href": "https://a.test/a?b", "header": {"A": "b"}, "expires_in": 5}


@target(
    json.dumps({"objects": [_OBJECT | {"actions": {"upload": _ACTION}}]}).encode(),
    json.dumps({"objects": [_OBJECT | {"error": {"code": 404, "message": "no"}}]}).encode(),
)
def lfs_reply(data):
    verdicts = attempt(lfs.read_verdicts, data) or {}
    for url, headers, expiry in (a for each in verdicts.values() for a in each.actions.values()):
        assert all(text.decode().isprintable() for pair in headers for text in pair)
        assert url.isprintable() and not headers.get(b"host") and json.dumps(expiry).isascii()
    return verdicts
