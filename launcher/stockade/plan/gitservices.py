"""What git needs inside to have the gateway sign, reach SSH remotes and carry LFS objects."""

import json
import os
import shlex

from stockade.fs.files import read_regular
from stockade.fs.paths import PACKAGE
from stockade.gateway import PROXY_PORT
from stockade.host.git_programs import GitPrograms, Signer, SshClient
from stockade.plan import own
from stockade.plan.gitsettings import GitSettings
from stockade.plan.model import Mount, Type
from stockade.plan.rules import Resolver
from stockade.policy.model import Origin

_FOLDER = "/run/stockade/git-outside"
_ORIGIN = Origin("asks the gateway on git's behalf")
_MAX_BYTES = 1024 * 1024


def build(
    resolver: Resolver, git: GitSettings
) -> tuple[tuple[Signer | None, SshClient | None], list[Mount], dict[str, str]]:
    """Also returns the files and the variables, and adds to git's settings."""
    gateway, places = resolver.policy.gateway, resolver.places
    hosts = [remote.host for remote in gateway.git if remote.ssh]
    # The gateway takes all of an object before it sends any, and is silent while it does that.
    git.defaults.append((f"lfs.http://127.0.0.1:{PROXY_PORT}.activitytimeout", "0"))
    if not hosts and not gateway.signing.value:
        return (None, None), [], {}
    folder = "/" if resolver.policy.workspace.value == "none" else places.start
    where = gateway.signing.origin if gateway.signing.value else hosts[0].origin
    programs = GitPrograms(resolver.untrusted, folder, places.home, where)
    signer = programs.signer() if gateway.signing.value else None
    outside = signer, programs.ssh() if hosts else None
    settings = {
        "port": PROXY_PORT,
        "key": signer and signer.key,
        "remotes": [(host.host, str(host.ports[0])) for host in hosts],
    }
    files = {
        "stand_in.py": read_regular(f"{PACKAGE}/git/inside.py", _MAX_BYTES),
        "settings.json": json.dumps(settings).encode(),
    }
    names = ["ssh"] * bool(hosts)
    if signer:
        names.append("ssh-keygen" if signer.format == "ssh" else "gpg")
        # With `tag.gpgsign`, a plain `git tag NAME` would ask for a message.
        git.defaults += (("commit.gpgsign", "true"), ("tag.forcesignannotated", "true"))
        # The gateway has one key, so a clone that is made elsewhere inside must ask for it too.
        git.finals += (("gpg.format", signer.format), ("user.signingkey", signer.key))
        git.overrides.append((f"gpg.{signer.format}.program", f"{_FOLDER}/{names[-1]}"))
        if content := _allowed_signers(resolver, signer.allowed_signers):
            files["allowed_signers"] = content
            git.overrides.append(("gpg.ssh.allowedsignersfile", f"{_FOLDER}/allowed_signers"))
    start = f"#!/bin/sh\nexec {shlex.quote(own.interpreter())} -IS {_FOLDER}/stand_in.py"
    files |= {name: os.fsencode(f'{start} {name} "$@"\n') for name in names}
    mounts = [
        Mount(Type.FILE, f"{_FOLDER}/{name}", _ORIGIN, folder=False, content=content)
        for name, content in files.items()
    ]
    return outside, mounts, {"GIT_SSH_COMMAND": f"{_FOLDER}/ssh"} if hosts else {}


def _allowed_signers(resolver: Resolver, path: str) -> bytes:
    """It lists public keys, and often lies in the hidden ~/.ssh."""
    if not os.path.isfile(path) or resolver.denied(os.path.realpath(path)):
        return b""
    content = read_regular(path, _MAX_BYTES)
    return b"" if b"PRIVATE KEY" in content else content
