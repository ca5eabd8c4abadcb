"""Servers for a gated remote that really check: sshd with git behind it, and a Git LFS server."""

import hashlib
import json
import os
from contextlib import ExitStack, contextmanager
from pathlib import Path

from support import system
from support.box import ok
from support.network import Web

IDENTITY = "[user]\nname = Agent\nemail = agent@example.test\n"
LFS_TOKEN, STORAGE_TOKEN = "lfs-made-up-91c4e07d2b6a", "storage-made-up-3e8a51f0c7d9"
# Whatever a sandbox could read of a key or a token, and whether it has an agent to ask.
SEARCH = """
    env; ssh-add -l; gpg --list-secret-keys
    grep -rsah '' ~ /tmp /run .git/config .git/lfs/logs /proc/[0-9]*/environ -D skip; true
"""


def make_key(box, name, passphrase=""):
    """Its path, and the lines that only the private half has."""
    key = box.mkdir(box.home / ".ssh") / name
    ok(box.host("ssh-keygen", "-qN", passphrase, "-t", "ed25519", "-f", key))
    return key, key.read_text().splitlines()[3:5]


@contextmanager
def ssh_agent(box, key):
    """It has the key, whose file is then gone."""
    box.env["SSH_AUTH_SOCK"] = path = box.base / "agent"
    agent = box.start("ssh-agent", "-Da", path)
    system.until(lambda: box.host("ssh-add", "-l").returncode == 1)  # it answers, and has none
    ok(box.host("ssh-add", key))
    key.unlink()
    yield
    agent.terminate()


@contextmanager
def account(box):
    """ssh refuses a user with no name, and finds ~/.ssh by the account's home."""
    others = Path("/etc/passwd").read_text().splitlines(True)
    own = f"git:x:{box.uid}:{box.uid}::{box.home}:/bin/sh\n"
    (file := box.base / "passwd").write_text("".join((own, *others)))
    system.run("mount", "--bind", file, "/etc/passwd")
    try:
        yield
    finally:
        system.run("umount", "--lazy", "/etc/passwd")


class SshForge:
    """Two repositories at git@api.test. The project is a clone of the first."""

    def __init__(self, box, network, stack: ExitStack, *init):
        self.box, self.url = box, "git@api.test:acme/app.git"
        self.top, self._log = box.mkdir(box.outside / "forge"), box.write(box.outside / "log", "")
        stack.enter_context(account(box))
        self.key, self.secret = make_key(box, "id_ed25519")
        ok(box.host("ssh-keygen", "-qN", "", "-t", "ed25519", "-f", host := box.outside / "host"))
        known = "api.test,[api.test]:2222 " + host.with_suffix(".pub").read_text()
        box.write(box.home / ".ssh/known_hosts", known)
        shell = box.script(
            box.outside / "shell",
            f"""
            echo "$SSH_ORIGINAL_COMMAND${{SSH_AUTH_SOCK:+ with an agent}}" >> {self._log}
            cd {self.top} && PATH={box.outside}/bin:$PATH exec sh -c "$SSH_ORIGINAL_COMMAND"
            """,
        )
        allowed = box.write(box.outside / "keys", self.key.with_suffix(".pub").read_text())
        settings = (f"AuthorizedKeysFile={allowed}", f"ForceCommand={shell}", "StrictModes=no")
        settings += ("PidFile=none", "AcceptEnv=GIT_PROTOCOL")
        os.makedirs("/run/sshd", exist_ok=True)
        sshd = ["/usr/sbin/sshd", "-D", "-f", "/dev/null", "-h", host, "-p", "2222", "-p", "22"]
        stack.enter_context(network.daemon([*sshd, *(f"-o{each}" for each in settings)], 22))
        box.git("init", "-q", *init)
        box.repository({"app.py": "".join(f"# line {n}\n" for n in range(200))})
        box.git("remote", "add", "origin", self.url)
        for name in ("app", "other"):
            box.git("clone", "-q", "--bare", ".", self.top / f"acme/{name}.git")
        self.bare, self.network = self.top / "acme/app.git", network

    def flags(self, *, others=(), **entry):
        entry = {"remote": self.url, "push": "agent/*"} | entry
        network = {"ca": str(self.network.certificate)} | dict(others).get("network", {})
        return self.box.profile(json.dumps({**dict(others), "git": [entry], "network": network}))

    def commands(self):
        """All that the server was asked to run."""
        return self._log.read_text().splitlines()

    def refs(self, name="app"):
        listed = self.box.git("-C", self.top / f"acme/{name}.git", "show-ref").splitlines()
        return {line.split()[1].removeprefix("refs/"): line.split()[0] for line in listed}

    def serve_lfs(self, url):
        answer = json.dumps({"href": url, "header": {"Authorization": f"Token {LFS_TOKEN}"}})
        self.box.script(self.box.outside / "bin/git-lfs-authenticate", f"echo '{answer}'")


class Storage(Web):
    """Another host, as a forge's bucket is. It wants its own token, and no other."""

    def respond(self):
        objects, oid = self.server.objects, self.path.rpartition("/")[2]
        if self.headers["Authorization"] != f"Token {STORAGE_TOKEN}":
            self.reply(b"", status=403)
        elif self.command == "PUT":
            objects[oid] = self.body
            self.reply(b"")
        elif not self.path.startswith("/moved/"):
            self.send_response(307)
            self.send_header("Location", f"/moved/{oid}")
            self.send_header("Content-Length", "0")
            self.end_headers()
        else:
            self.reply(objects[oid])


def start_storage(serve, host="other.test"):
    storage = serve(Storage, host, tls=True)
    storage.objects, storage.verified = {}, []
    return storage


def answer_lfs(handler, storage):
    """For a request to info/lfs whose log-in has been checked."""
    asked, status, answer = json.loads(handler.body), 200, {}
    if handler.path.endswith("/locks/verify"):
        answer = {"ours": [], "theirs": []}
    elif handler.path.endswith("/verify"):
        stored = hashlib.sha256(storage.objects.get(asked["oid"], b"")).hexdigest()
        storage.verified += [stored] * (stored == asked["oid"])
    else:
        answer = {"objects": [_verdict(handler, storage, asked, o) for o in asked["objects"]]}
    handler.reply(json.dumps(answer).encode(), "application/vnd.git-lfs+json", status)


def _verdict(handler, storage, asked, each):
    login, stored = handler.headers["Authorization"], each["oid"] in storage.objects
    header = {"Authorization": f"Token {STORAGE_TOKEN}"}
    actions = {asked["operation"]: {"href": f"{storage.url}/{each['oid']}", "header": header}}
    if asked["operation"] == "upload":
        own = handler.server.url + handler.path.replace("objects/batch", "verify")
        return each | {"actions": {} if stored else actions | {"verify": {"href": own}}}
    missing = {"error": {"code": 404, "message": f"nothing there for {login}"}}
    return each | ({"actions": actions} if stored else missing)


def lfs_service(storage):
    class Service(Web):
        def respond(self):
            if self.headers["Authorization"] == f"Token {LFS_TOKEN}":
                answer_lfs(self, storage)
            else:
                self.reply(b"{}", status=401)

    return Service
