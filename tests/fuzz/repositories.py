"""Git's formats, with real git as the reference where it has a say."""

import hashlib
import os
import tempfile
import zlib
from contextlib import contextmanager
from pathlib import Path

from fuzz import attempt, target
from stockade.git import command, config, packs, protocol, repos, store, tracking
from stockade.git.protocol import packet
from stockade.host.untrusted import Untrusted
from stockade.policy.model import HostRule, Origin, Remote

GIT = command.Git(Untrusted(()).program)
_REMOTE = Remote(HostRule("a.test", (443,), Origin("p", 1)), "/a", ("agent/*",), False, None, "")
_UPDATE = b"0" * 40 + b" " + b"1" * 40 + b" refs/heads/agent/a"


@contextmanager
def _repository():
    with tempfile.TemporaryDirectory() as top:
        store.empty_repository(f"{top}/.git", "sha1")
        yield repos.Repo(f"{top}/.git", f"{top}/.git", top)


@target(
    packet(_UPDATE + b"\0 report-status side-band-64k") + b"0000PACK",
    packet(b"shallow " + b"2" * 40) + packet(_UPDATE + b"\n") + b"0000",
)
def git_commands(data):
    if commands := attempt(protocol.parse_commands, data):
        assert protocol.parse_commands(data[: commands.end]) == commands
        for update in commands.updates:
            if not protocol.refusal([_REMOTE], commands, update):
                assert update.ref.startswith("refs/heads/agent/") and ".." not in update.ref
        report = protocol.report(commands, ["no"] * len(commands.updates))
        assert len(protocol.read_report(report, commands)) == len(commands.updates)
    return commands


@target(
    packet(b"# service=git-receive-pack\n") + b"0000" + packet(_UPDATE[41:] + b"\0a\n") + b"0000",
    packet(b"\1" + packet(b"ok refs/heads/agent/a\n") + b"0000") + packet(b"\2hi") + b"0000",
)
def git_replies(data):
    for capabilities in (b"", b"side-band"):
        commands = protocol.parse_commands(packet(_UPDATE + b"\0" + capabilities) + b"0000")
        if attempt(protocol.read_report, data, commands) == []:
            assert b"ok" in data or capabilities
    if changed := attempt(protocol.without_thin_packs, data):
        assert len(changed) - len(data) in (0, len(b"no-thin "))
    return changed


def entry(kind, content, base=b""):
    size, header = len(content) >> 4, bytearray([kind << 4 | len(content) & 15])
    while size:
        header[-1] |= 128
        header.append(size & 127)
        size >>= 7
    return bytes(header) + base + zlib.compress(content)


def pack(*entries, count=None):
    data = b"PACK\0\0\0\2" + (count or len(entries)).to_bytes(4) + b"".join(entries)
    return data + hashlib.sha1(data).digest()


def object_id(kind, content):
    return hashlib.sha1(b"%s %d\0%s" % (kind, len(content), content)).digest()


BASE = b"0123456789" * 30


def _agrees_with_git(data):
    """What is searched and shown must be what a server would store."""
    if objects := attempt(packs.unpack, data, 20):
        with _repository() as repo:
            GIT.run("unpack-objects", data=data, folder=repo.top)
            stored = {path.parent.name + path.name for path in Path(repo.top).glob(".git/*/??/*")}
        assert stored == objects.keys()
    return objects


@target(
    b"\2" + (_BLOB := entry(3, BASE)) + entry(6, b"\xac\2\2\x90\2", bytes([len(_BLOB)])),
    b"\2" + entry(7, b"\xac\2\1\1a", object_id(b"blob", BASE)) + _BLOB,
)
def git_pack(data):
    """The checksum is put right, or no change would get past it."""
    return _agrees_with_git(pack(data[1:], count=sum(data[:1])))


@target(b"\xac\2\5\x91\1\3\2ab", b"\xac\2\x80\2\xa0\1")
def git_delta(data):
    return _agrees_with_git(pack(_BLOB, entry(7, data, object_id(b"blob", BASE))))


@target(b"100644 a\0" + b"b" * 20 + b"40000 d\0" + b"t" * 20 + b"\xffauthor A <a> 1 +0\n\nhi")
def git_trees(data):
    """Whatever its trees and commits say, a push is shown with every file that it carries."""
    tree, _, commit = data.partition(b"\xff")
    blob, inner, top = (letter.hex() * 20 for letter in (b"b", b"t", b"r"))
    objects = {
        "c" * 40: packs.Object("commit", b"tree %s\n%s" % (top.encode(), commit)),
        top: packs.Object("tree", tree),
        inner: packs.Object(
            "tree", tree.replace(b"t" * 20, b"b" * 20).replace(b"r" * 20, b"b" * 20)
        ),
        blob: packs.Object("blob", b"content"),
    }
    if b"r" * 20 in tree:
        return False  # a tree cannot hold its own hash
    if shown := attempt(packs.describe, objects, contents=True):
        files = [*shown["commits"][0]["files"], *shown["others"]]
        assert any(file["text"] == "content" for file in files)
    return shown


@target(b"\2a/.env\0a/.envrc", b"\4a/b/c\0a/b/d", b"\3\xff \n")
def git_index(data):
    """The short cut never passes over a name that git has in its index."""
    rows = b"".join(b"100644 %s\t%s\0" % (b"1" * 40, n) for n in data[1:4096].split(b"\0"))
    with _repository() as repo:
        version = f"--index-version={2 + (sum(data[:1]) - 2) % 3}"
        GIT.run("update-index", version, "-z", "--index-info", data=rows, folder=repo.top)
        names = os.fsdecode(GIT.run("ls-files", "-z", folder=repo.top)).split("\0")[:-1]
        for name in {*names, *map(os.path.dirname, names)} - {""}:
            assert tracking.may_track(repo, [f"{repo.top}/{name}"])
    return names


def _entries(data):
    try:
        return config.parse(GIT, data)
    except config.InvalidConfig:
        return []


@target(
    b'[remote "a\\"b"]\n\turl = https://me:pw@a.test/a # c\n[core]\n\tbare\n',
    b'[color "[core]fsmonitor=a #\0"]\nb = c\n',
    b'[http "https://a.test"]\nextraHeader = "a\\n\\tb"\n[a.b]\nc = ssh://a:b@c\n',
)
def git_config(data):
    if entries := _entries(data):
        clean = config.without_credentials(entries)
        assert config.worth_reading(data) or clean == entries
        assert config.without_credentials(clean) == clean
        kept = config.harmless(entries)
        assert config.parse(GIT, config.render(kept)) == kept
        assert {*_entries(config.render(clean))} <= {*clean}
    return entries


@target(
    b"../a" + b"\n" * 4000,
    b"../a\r\n",
    b"ref: refs/heads/a\n",
    b"1" * 40 + b" refs/heads/a\n^" + b"2" * 40 + b"\n",
)
def git_pointers(data):
    with _repository() as repo:
        for name in ("HEAD", "packed-refs", "refs/a", "commondir", "config"):
            Path(repo.gitdir, name).write_bytes(data)
        refs = repos.read_refs(repo, GIT)
        assert all(len(bytes.fromhex(tip)) in (20, 32) for tip in repos.tips(refs))
        assert repos.head_commit(refs) in {None, *repos.tips(refs)}
        assert repos.object_format(repo) in ("sha1", "sha256")
        found = repos.pointer(f"{repo.gitdir}/commondir")
    assert found is None or (os.path.isabs(found) and "\0" not in found)
    return found
