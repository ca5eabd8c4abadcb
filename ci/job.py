"""Verifies a sandbox and runs a CI job in it, under the policy of the base branch.

Start it at the top of the checkout, as `FOLDER/bin/python -I job.py` after `install FOLDER`.
"""

import errno
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import prctl

from stockade.cli import flags, loading, summary
from stockade.errors import EXIT_REFUSED, StockadeError
from stockade.fs import tree
from stockade.fs.files import read_regular
from stockade.fs.paths import within
from stockade.host.outputs import create
from stockade.host.untrusted import Untrusted
from stockade.messages import printable, say
from stockade.state import audit, events

GITHUB = os.environ.get("GITHUB_ACTIONS") == "true"
ENDINGS = (".yaml", ".yml", ".json")
# As the runner starts a step that has `shell: bash`.
BASH = ("bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", "--")
MAX_OUTPUTS = 64 * 1024  # escaped as JSON, it stays within the 1 MB that a job may put out
PIPELINES = (".github", ".gitlab", ".gitlab-ci.yml")


def required(name: str) -> str:
    if not (value := os.environ.get(name, "")).strip():
        raise StockadeError(f"{name} is not set", hint="see docs/ci.md")
    return value


def git(*arguments: str, data: bytes = b"") -> bytes:
    program = Untrusted([os.getcwd()]).require("git", "git")
    done = subprocess.run([program, *arguments], input=data, capture_output=True)
    if done.returncode:
        raise StockadeError(
            f"git {arguments[0]} failed, so the base branch's policy cannot be read",
            hint=done.stderr.decode(errors="replace") + "check out with fetch-depth: 0",
        )
    return done.stdout


def fetch(name: str) -> str:
    shallow = git("rev-parse", "--is-shallow-repository") == b"true\n"
    git("fetch", "--no-tags", "--no-recurse-submodules", *["--depth=1"] * shallow, "origin", name)
    return git("rev-parse", "FETCH_HEAD").decode().strip()


def base_commit() -> str:
    """Never what is checked out: a workflow that answers a comment may check out the change."""
    if GITHUB:
        event = json.loads(Path(required("GITHUB_EVENT_PATH")).read_bytes())
        if "pull_request" in event:
            commit = event["pull_request"]["base"]["sha"]
        else:
            commit = event.get("merge_group", {}).get("base_sha") or required("GITHUB_SHA")
    elif branch := os.environ.get("CI_MERGE_REQUEST_TARGET_BRANCH_NAME"):
        # Not the merge base, which the author could set back to the days of a wider policy.
        return fetch(f"refs/heads/{branch}")
    else:
        commit = required("CI_COMMIT_SHA")
    if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", commit):
        raise StockadeError(f"'{commit}' is not a commit's id")
    present = git("cat-file", "--batch-check", data=commit.encode()).split()[1] == b"commit"
    return str(commit) if present else fetch(commit)


def export(commit: str, folder: Path) -> None:
    """Every file that a profile could extend, as stored: no attribute or filter has a say."""
    blobs = {}
    for entry in os.fsdecode(git("ls-tree", "-rz", "--full-tree", commit)).split("\0")[:-1]:
        facts, _, name = entry.partition("\t")
        mode, kind, blob = facts.split()
        path = PurePosixPath(name)
        if kind == "blob" and name.endswith(ENDINGS) and not {"/", ".."} & set(path.parts):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            if mode == "120000":
                (folder / path).mkdir()  # a link could lead to the change; this fails if it is read
            else:
                blobs[path] = blob
    contents, position = git("cat-file", "--batch", data="\n".join(blobs.values()).encode()), 0
    for path in blobs:
        start = contents.index(b"\n", position) + 1
        end = start + int(contents[position:start].split()[2])
        (folder / path).write_bytes(contents[start:end])
        position = end + 1


def policy_options(base: Path, outputs: Path) -> list[str]:
    options = ["-C", os.getcwd(), "--no-project-profile", "--home", "temporary", "--env", "CI"]
    if (base / "stockade.yml").exists() and not (base / "stockade.yaml").exists():
        raise StockadeError("stockade.yml would not be read", hint="rename it to stockade.yaml")
    names = ["stockade.yaml"] * (base / "stockade.yaml").exists()
    names += filter(None, map(str.strip, os.environ.get("STOCKADE_CI_PROFILES", "").splitlines()))
    for name in names:
        options += ["-p", str(base / name) if "/" in name or name.endswith(ENDINGS) else name]
    for path in (*PIPELINES, os.path.dirname(os.path.abspath(__file__))):
        options += ["--protect", path]
    if GITHUB:  # it holds the checkout's credentials, and the files that set outputs and variables
        options += ["--deny", required("RUNNER_TEMP")]
        options += ["--write", str(outputs.parent), "--env", f"GITHUB_OUTPUT={outputs}"]
    policy, _ = loading.load(flags.read_plain_run([*options, "true"]) or {})
    for path in (*policy.files, *(each.value for each in policy.gateway.ca)):
        real = os.path.realpath(path)
        if within(real, os.getcwd()) and not within(real, sys.prefix):
            raise StockadeError(
                f"the policy would read {path} from the proposed change",
                hint="name profiles by relative paths, and keep certificates outside the checkout",
            )
    return options


def stockade(*arguments: str) -> int:
    return subprocess.run(
        [os.path.join(sys.prefix, "bin", "stockade"), *arguments],
        stdin=subprocess.DEVNULL,
        preexec_fn=lambda: prctl.set_pdeathsig(signal.SIGKILL),  # a cancelled job leaves no agent
    ).returncode


@contextmanager
def workflow_commands_stopped() -> Iterator[None]:
    """If this is cut short they stay stopped, since the agent may still be writing."""
    os.dup2(1, 2)  # the runner reads two streams in no fixed order
    token = os.urandom(32).hex()
    if GITHUB:
        print(f"::stop-commands::{token}", flush=True)
    yield
    if GITHUB:
        print(f"\n::{token}::", flush=True)


def jobs_outputs(path: Path) -> dict[str, str]:
    """What the sandbox wrote to its own GITHUB_OUTPUT, in the runner's two forms."""
    try:
        if path.is_symlink():
            raise OSError(errno.ELOOP, "it is a link")
        lines = iter(read_regular(str(path), MAX_OUTPUTS).decode().split("\n"))
    except (OSError, UnicodeError) as error:
        why = getattr(error, "strerror", "it is not UTF-8")
        raise StockadeError(f"cannot read the job's GITHUB_OUTPUT: {why}") from None
    found = {}
    for line in filter(None, lines):
        if not (start := re.fullmatch(r"([A-Za-z_][A-Za-z0-9_-]*)(=|<<(?=.))(.*)", line)):
            hint = "write NAME=VALUE, or NAME<<END and then lines up to END"
            raise StockadeError(f"GITHUB_OUTPUT has the line '{line[:80]}'", hint=hint)
        name, form, rest = start.groups()
        value = [rest] if form == "=" else []
        while form == "<<" and (following := next(lines, None)) != rest:
            if following is None:
                raise StockadeError(f"in GITHUB_OUTPUT, no line ends {name[:80]}")
            value.append(following)
        found[name] = "\n".join(value)
    return found


def keep_log(log: Path) -> str | None:
    """Only once the sandbox has ended, so that the agent neither reads nor commits it."""
    if path := os.environ.get("STOCKADE_CI_LOG"):
        path = os.path.abspath(path)
    elif GITHUB:
        folder = tempfile.mkdtemp(prefix="stockade-log-", dir=required("RUNNER_TEMP"))
        path = f"{folder}/audit.jsonl"
    else:
        return None
    with open(create(path, os.getcwd(), "STOCKADE_CI_LOG"), "wb") as kept, log.open("rb") as file:
        shutil.copyfileobj(file, kept)
    return path


def job(scratch: Path, report: list[str], outputs: dict[str, object]) -> int:
    line = required("STOCKADE_CI_RUN")
    strict = os.environ.get("STOCKADE_CI_FAIL_ON_BLOCK", "false")
    if strict not in ("true", "false"):
        raise StockadeError(f"fail-on-block is '{strict}'", hint="write true or false")
    if git("rev-parse", "--show-prefix").strip():
        raise StockadeError(f"{os.getcwd()} is not the top of a checkout")
    export(commit := base_commit(), scratch / "base")
    (scratch / "job").mkdir()
    (written := scratch / "job/outputs").touch()
    options = policy_options(scratch / "base", written)
    report.append(f"policy from commit {commit}")
    if status := stockade("verify", *options):
        report.append("verify failed, so the job was not run")
        return status
    log = scratch / "audit.jsonl"
    log.touch()
    options += ["--audit", str(log), *["--fail-on-block"] * (strict == "true")]
    status = stockade("run", *options, "--", *BASH, line)
    report.append(f"verify passed, and the job ended with status {status}")
    outputs["refused"], refusals = summary.refusals(audit.incidents(str(log), say))
    taken = [e.path for e in audit.incidents(str(log), say) if isinstance(e, events.Quarantine)]
    if taken:
        refusals += [
            f"quarantined {len(taken)} protected file{'s' * (len(taken) > 1)}",
            *taken[:10],
        ]
    report += refusals or ["no connection was refused, and no file quarantined"]
    try:
        outputs["log"] = keep_log(log) or ""
        outputs["outputs"] = json.dumps(jobs_outputs(written))
    except StockadeError as error:
        say(str(error), *error.hint.splitlines())
        report.append(str(error))
        return status or EXIT_REFUSED
    return status


def main() -> int:
    report: list[str] = []
    outputs: dict[str, object] = {"refused": 0, "log": "", "outputs": "{}"}
    scratch = tempfile.mkdtemp(dir="/tmp")
    with workflow_commands_stopped():
        try:
            status = job(Path(scratch), report, outputs)
        except StockadeError as error:
            say(str(error), *error.hint.splitlines())
            report.append(f"the job was not run: {error}")
            status = EXIT_REFUSED
        finally:
            tree.remove(scratch)  # the job could write there, and shutil trips over what it leaves
    if path := os.environ.get("GITHUB_OUTPUT"):
        # The job's own are one line of JSON, so that they cannot set or replace any other.
        with open(path, "a", encoding="utf-8") as file:
            file.writelines(f"{k}={v}\n" for k, v in (outputs | {"status": status}).items())
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        # An indented block: Markdown reads nothing in it, and no line can hold a line break.
        with open(path, "a", encoding="utf-8") as file:
            file.write("### Stockade\n\n" + "".join(f"    {printable(r)}\n" for r in report))
    return status


if __name__ == "__main__":
    sys.exit(main())
