"""Uses Stockade until its state folder holds one of everything. Each thing has its own project."""

import json
import os
import shutil
import signal
from pathlib import Path

from support import helpers, system
from support.box import STOCKADE, Box, ok
from support.graphs import agent, gives
from support.network import Web, git_service

BASE = Path("/srv/pinned")  # stored records hold absolute paths
FORGE = ("api.test", 8418)
TOKEN = "made-up-0123456789"
_EDITS = """
    echo two >> file; git commit -qam 'Second line'; git branch side; echo loose > loose
    rm gone; rm -r folder; mkdir folder; echo new > folder/new; ln -s file link; chmod +x tool
"""


class Scene(Box):
    """A box at a fixed path, which runs the Stockade that is given."""

    def __init__(self, uid, program=(STOCKADE,)):
        super().__init__(uid)
        drawn, self.program = self.base, program
        drawn.rename(BASE)
        for name in ("base", "home", "project", "outside", "state"):
            setattr(self, name, BASE / getattr(self, name).relative_to(drawn))
        self.env |= {"HOME": str(self.home), "TOKEN": TOKEN}

    def stockade(self, *arguments, **options):
        return self.host(*self.program, *arguments, **options)

    def json(self, *arguments, **options):
        return json.loads(ok(self.stockade(*arguments, "--json", **options)))

    def enter(self, name):
        self.project = self.mkdir(self.base / name)

    def live(self, script, *flags):
        process = self.start(*self.program, "run", *flags, "-c", script, stdin=-1)
        assert process.stdout.readline() == "ready\n", process.communicate()
        return process

    def forge(self):
        class Forge(git_service(self.outside)):
            def respond(self):
                if self.headers["Authorization"]:
                    super().respond()
                else:
                    self.reply(b"", status=403)

        return Forge


def _repository(box, name):
    box.enter(name)
    box.repository({"gone": "old\n", "folder/old": "old\n", "tool": "true\n", "kept": "kept\n"})
    for sample in box.project.glob(".git/hooks/*.sample"):
        sample.unlink()


def build(box, serve):
    box.enter("trusted")
    box.write("more.yaml", "env: {set: {FROM_PROFILE: trusted}}\n")
    box.write("stockade.yaml", "extends: [./more.yaml]\n")
    ok(box.stockade("trust"))
    ok(box.sh("echo project > ~/note"))
    ok(box.sh("echo shared > ~/note", "--home", "shared:team"))

    box.enter("logged")
    web = serve(Web, "other.test", 8080)
    script = f"curl -s {web.url} http://sub.wild.test http://other.test:81; getent hosts six.test"
    box.sh(f"{script}; exit 7", "--allow-host", web.target, "--allow-host", "other.test:81")

    _repository(box, "quarantined")
    ok(box.sh("echo '{}' > .mcp.json"))

    for name in ("overlay", "copy"):
        _repository(box, name)
        if name == "copy":  # an overlay cannot change a file of another group
            os.chown(box.project / "kept", -1, box.uid + 1)
        ok(box.sh(_EDITS, "--review"))
        os.chown(box.project / "kept", -1, box.uid)

    _repository(box, "pushed")
    box.git("clone", "--bare", "--template=", "--no-hardlinks", ".", box.outside / "app.git")
    url = serve(box.forge(), *FORGE).url
    entry = {"remote": f"{url}/app.git", "push": "agent/*", "hold": True, "credential": "TOKEN"}
    profile = {"git": [entry], "credentials": [{"name": "TOKEN", "hosts": url}]}
    flags = ("-p", box.write(box.base / "push.yaml", json.dumps(profile)))
    push = f"echo two >> file; git commit -qam Pushed; git push {url}/app.git HEAD:agent/fix"
    assert "held for approval" in box.sh(push, *flags).stderr

    box.enter("graph")
    box.write("word.json", '{"type": "string"}')
    agents = {
        "reader": agent(gives("hello"), untrusted=True, output="word.json"),
        "actor": agent(
            "cp $STOCKADE_INPUTS/reader.json got", needs="reader", approve=True, profile={}
        ),
    }
    box.write("graph.yaml", json.dumps({"agents": agents}))
    assert box.stockade("graph", "run", "graph.yaml").returncode == 3

    _crash(box)  # last, since any later run would sweep up after it
    shutil.rmtree(box.state / "cache")  # its keys name one installation's files


def _crash(box):
    _repository(box, "crashed")
    process = box.live("echo ready; read _; echo '{}' > .mcp.json; echo written; read _")
    family = system.descendants(process.pid)
    [watcher] = helpers.named(process.pid, "watcher")
    os.kill(watcher, signal.SIGSTOP)
    print(file=process.stdin, flush=True)
    assert process.stdout.readline() == "written\n"
    process.send_signal(signal.SIGSTOP)
    os.kill(watcher, signal.SIGKILL)
    process.kill()
    process.communicate()
    box.wait_until_gone(family)
