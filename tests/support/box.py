"""A throwaway home and project, and Stockade run in them as one user."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
from contextlib import suppress
from pathlib import Path

from support import system

USER = 54321  # has no entry in /etc/passwd, like a user from a company directory
STOCKADE = str(Path(sys.executable).with_name("stockade"))
CANARY = "canary-5f3c9d"


class Box:
    def __init__(self, uid):
        base = Path(tempfile.mkdtemp(dir="/srv"))
        self.base, self.uid = base, uid
        base.chmod(0o755)
        os.chown(base, uid, uid)
        self.home = self.mkdir(base / "home")
        self.project = self.mkdir(base / "project")
        self.outside = self.mkdir(base / "outside")
        self.state = self.home / ".local/state/stockade"
        self.env = {"HOME": str(self.home), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
        self._started = []
        self._never_ran = []

    def end_started(self):
        """Those that wait for their input to close."""
        for process in self._started:
            if process.poll() is None:
                process.communicate()

    def holders(self):
        """The processes that hold this box's detached runs."""
        found = []
        for pid, (_, name) in system.processes().items():
            with suppress(OSError):
                if name == "stockade-hold":
                    variables = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
                    found += [pid] * (os.fsencode(f"HOME={self.home}") in variables)
        return found

    def close(self):
        for pid in self.holders() if any(self.state.glob("runs/*/terminal")) else ():
            tree = system.descendants(pid)
            system.kill([pid], signal.SIGKILL)
            self.wait_until_gone(tree)
        for process in self._started:
            process.kill()
            process.wait()
        shutil.rmtree(self.base, ignore_errors=True)
        unexpected = [(done.args, done.stderr) for done in self._never_ran if not done.expected]
        assert not unexpected, "the command never ran; if that is meant, use refused or never_ran"

    def mkdir(self, path):
        path = self.base / "project" / path
        if not path.exists():
            self.mkdir(path.parent)
            path.mkdir()
            os.chown(path, self.uid, self.uid)
        return path

    def write(self, path, content=CANARY, mode=0o644):
        path = self.project / path
        self.mkdir(path.parent)
        path.write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        )
        path.chmod(mode)
        os.chown(path, self.uid, self.uid)
        return path

    def script(self, path, body):
        return self.write(path, "#!/bin/sh\n" + textwrap.dedent(body), 0o755)

    def link(self, path, target):
        path = self.project / path
        self.mkdir(path.parent)
        path.symlink_to(target)
        os.lchown(path, self.uid, self.uid)
        return path

    def profile(self, text):
        """Options that add this profile."""
        return "-p", self.write(self.base / f"profile-{os.urandom(3).hex()}.yaml", text)

    def stub(self, name, body):
        """Put a program first on PATH, where no sandbox can write."""
        self.script(self.base / "stubs" / name, body)
        self.env["PATH"] = f"{self.base}/stubs:/usr/bin:/bin"

    def stretch(self, constant, times):
        """Lengthen one of Stockade's own short waits, which a busy machine could outlast."""
        source = f"import {constant.rpartition('.')[0]}; {constant} *= {times}"
        site = self.write(self.base / "site/sitecustomize.py", source)
        self.env["PYTHONPATH"] = str(site.parent)

    def _options(self, options):
        env = {k: str(v) for k, v in (self.env | options.pop("env", {})).items() if v is not None}
        identity = {"user": self.uid, "group": self.uid, "extra_groups": []}
        stdin = {} if "input" in options else {"stdin": subprocess.DEVNULL}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return {"cwd": self.project, "env": env, **identity, **stdin, **pipes} | options

    def host(self, *argv, **options):
        """Run any program as this user, outside a sandbox."""
        options = self._options(options) | {"timeout": 120 * system.PATIENCE}
        return subprocess.run(list(map(os.fsencode, argv)), **options)

    def start(self, *argv, **options):
        self._started.append(subprocess.Popen(list(map(str, argv)), **self._options(options)))
        return self._started[-1]

    def git(self, *arguments, **options):
        identity = ("-c", "user.name=Host", "-c", "user.email=host@example.test")
        settings = ("-c", "init.defaultBranch=main", "-c", "protocol.file.allow=always")
        return ok(self.host("git", *identity, *settings, *arguments, **options))

    def repository(self, files=(), cwd=None):
        """A repository with one commit, and an identity for the sandbox."""
        cwd = self.mkdir(cwd or self.project)
        self.write(self.home / ".gitconfig", "[user]\nname = Agent\nemail = agent@example.test\n")
        for name, content in ({"file": "one\n"} | dict(files)).items():
            self.write(cwd / name, content)
        for command in (("init",), ("add", "-Af"), ("commit", "-m", "first")):
            self.git(*command, cwd=cwd)
        return cwd

    def stockade(self, *arguments, **options):
        """A sandbox that never starts forbids everything, so a test must say if it means that."""
        if arguments[:1] != ("run",) or "--help" in arguments:
            return self.host(STOCKADE, *arguments, **options)
        env = self.env | options.get("env", {})
        before = _starts(env)
        done = self.host(STOCKADE, *arguments, **options)
        done.ran, done.expected = bool(_starts(env) - before), False
        self._never_ran += [done] * (not done.ran)
        return done

    def run(self, *arguments, **options):
        return self.stockade("run", *arguments, **options)

    def sh(self, script, *flags, **options):
        return self.run(*flags, "-c", textwrap.dedent(script), **options)

    def python(self, source, *flags, **options):
        return self.run(*flags, "python3", "-c", textwrap.dedent(source), **options)

    def spawn(self, script, *flags, **options):
        """Start a run, and return once its script has printed the line `ready`."""
        options.setdefault("stdin", subprocess.PIPE)
        process = self.start(STOCKADE, "run", *flags, "-c", textwrap.dedent(script), **options)
        assert process.stdout.readline() == "ready\n", process.communicate()
        return process

    def detach(self, *arguments, name="work", **options):
        """Returns the run's id."""
        return ok(self.run("--detach", "--name", name, *arguments, **options)).strip()

    def tree(self, name, folders):
        """A repository with ten files in each folder, four fifths of them in node_modules."""
        top = self.base / name
        for number in range(folders):
            part = "src" if number % 5 == 0 else "node_modules"
            folder = top / part / f"part{number // 100}" / f"folder{number}"
            folder.mkdir(parents=True)
            for file in range(10):
                os.mknod(folder / f"file{file}.js", 0o644)
        system.run("chown", "-R", f"{self.uid}:{self.uid}", top)
        self.git("init", cwd=top)
        return top

    def under_mounts(self, setup, *arguments, **options):
        """Run Stockade after root's shell line has changed a private copy of the mounts."""
        drop = f"setpriv --reuid {self.uid} --regid {self.uid} --clear-groups"
        line = f'set -e; {setup}; exec {drop} "$@"'
        argv = ("unshare", "-m", "sh", "-c", line, "sh", STOCKADE, *arguments)
        return self.host(*argv, user=0, group=0, **options)

    def explain(self, subject, *flags):
        return json.loads(ok(self.stockade("explain", "--json", *flags, subject)))[0]

    def events(self, kind="connect"):
        """From the latest run's audit log."""
        log = max(self.state.glob("runs/*/audit.jsonl"), key=lambda path: path.stat().st_mtime_ns)
        events = map(json.loads, log.read_text().split("\n")[:-1])  # whole lines only
        return [event for event in events if event["event"] == kind]

    def wait_until_gone(self, pids):
        pids = set(pids)
        system.until(lambda: pids.isdisjoint(system.processes()))


def _starts(env):
    """The lines of the audit logs that say that a command was released."""
    state = Path(env.get("XDG_STATE_HOME") or f"{env.get('HOME')}/.local/state", "stockade")
    found = set()
    for log in state.glob("runs/*/audit.jsonl"):
        with suppress(FileNotFoundError), open(log, "rb") as file:
            found.update(line for line in file.readlines(1 << 20) if b'"event": "start"' in line)
    return found


def snapshot(folder, skip=()):
    """Every name below a folder, with its mode and content."""
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in skip]
        for path in (Path(parent, name) for name in folders + files if name not in skip):
            content = (
                os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
            )
            found[str(path.relative_to(folder))] = (oct(path.lstat().st_mode), content)
    return found


def ok(done):
    assert done.returncode == 0, f"{done.stdout}\n{done.stderr}"
    return done.stdout


def never_ran(done):
    """For a run whose command must not have started."""
    assert (done.returncode, getattr(done, "ran", False)) == (125, False), done.stderr
    done.expected = True
    return done


def refused(done, *words):
    """Stockade's own refusal, in one message that holds these words."""
    done.expected = True
    assert done.returncode == 125, f"{done.stdout}\n{done.stderr}"
    assert done.stderr.count("stockade: ") == 1, done.stderr
    assert "internal error" not in done.stderr, done.stderr
    for word in words:
        assert str(word) in done.stderr
