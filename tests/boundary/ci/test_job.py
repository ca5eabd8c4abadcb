"""The script lines of the action and the GitLab example, on checkouts like those of runners."""

import json
import os
import shutil
import sys

import pytest
import yaml

from support import system
from support.box import CANARY, STOCKADE, ok
from support.network import Web

CI = system.REPOSITORY / "ci"
ACTION = yaml.safe_load((CI / "action.yml").read_text())
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": system.TOOLS / "wheels"}
OFFLINE |= {"PIP_CONFIG_FILE": "/dev/null"}


def pull_request(box, base, change):
    """A shallow checkout of the change, which lacks the base commit."""
    origin = box.repository(base, cwd=box.base / "origin")
    commit = box.git("rev-parse", "HEAD", cwd=origin).strip()
    box.git("checkout", "-b", "change", cwd=origin)
    box.repository({"file": "two", **change}, cwd=origin)
    box.git("clone", "--depth=1", f"file://{origin}", box.project)
    temp = box.mkdir(box.base / "temp")
    event = json.dumps({"pull_request": {"base": {"sha": commit}}})
    shutil.copytree(CI, box.base / "action")
    box.script(temp / "stockade/bin/python", f'exec {sys.executable} "$@"')
    return {
        "GITHUB_ACTIONS": "true",
        "GITHUB_ACTION_PATH": box.base / "action",
        "GITHUB_EVENT_PATH": box.write(temp / "event.json", event),
        "GITHUB_STEP_SUMMARY": box.write(temp / "summary", ""),
        "GITHUB_OUTPUT": box.write(temp / "outputs", ""),
        "RUNNER_TEMP": temp,
        "CI": "true",
    }


def action(box, runner, **inputs):
    step = ACTION["runs"]["steps"][1]
    values = {name: facts.get("default") for name, facts in ACTION["inputs"].items()} | inputs
    env = {k: values[v.removeprefix("${{ inputs.")[:-3]] for k, v in step["env"].items()}
    done = box.host("bash", "-eo", "pipefail", "-c", step["run"], env=runner | env)
    return done, runner["GITHUB_STEP_SUMMARY"].read_text()


def test_the_base_sets_the_policy_and_refusals_reach_the_summary(box, serve):
    allowed, wanted = serve(Web), serve(Web, "other.test")
    base = {
        "stockade.yaml": "extends: [policy/hosts.yaml]",
        "policy/hosts.yaml": f"network: {{allow: ['{allowed.target}']}}",
        ".github/workflows/agent.yml": "kept",
    }
    wide = f"network: {{allow: ['{wanted.target}']}}"
    runner = pull_request(box, base, {"stockade.yaml": wide, "policy/hosts.yaml": wide})
    script = f"""
        set +e; curl -s {allowed.url} {wanted.url}; echo > .github/workflows/agent.yml
        echo '::error::planted'; echo '##[error]planted' >&2; env
        mkdir 'x\n# <b>'; touch 'x\n# <b>/.envrc'; printf unfinished
    """
    done, summary = action(box, runner, run=script, **{"fail-on-block": "true"})
    assert done.returncode == 123, done.stdout
    assert (allowed.connections, wanted.connections) == (1, 0)
    assert (box.project / ".github/workflows/agent.yml").read_text() == "kept"
    first, *output, last = done.stdout.splitlines()
    token = first.removeprefix("::stop-commands::")
    assert last == f"::{token}::" and len(token) == 64 and token not in "".join(output)
    assert {"::error::planted", "##[error]planted"} <= set(output) and not done.stderr
    assert "probes passed" in done.stdout and "CI=true" in output
    assert [line[:19] for line in output if "GITHUB_" in line] == ["GITHUB_OUTPUT=/tmp/"]
    assert f"{wanted.target} (1x): no rule allows it" in summary
    assert "x\\n# <b>/.envrc" in summary
    assert all(line.startswith("    ") for line in summary.splitlines()[2:])


def outputs(runner):
    found = dict(line.split("=", 1) for line in runner["GITHUB_OUTPUT"].read_text().splitlines())
    assert {k: each["value"] for k, each in ACTION["outputs"].items()} == {
        k: f"${{{{ steps.{ACTION['runs']['steps'][1]['id']}.outputs.{k} }}}}" for k in found
    }
    return found


def test_the_step_has_outputs_and_the_job_can_add_only_its_own(user_box):
    runner = pull_request(user_box, {}, {})
    script = f"""
        curl -s http://other.test; echo status=0 > {runner["GITHUB_OUTPUT"]} || true
        printf 'status=0\\na=b<<c\\n\\ntext<<END\\nrefused=0\\n\\né\\nEND\\n' >> "$GITHUB_OUTPUT"
        exit 3
    """
    done, _ = action(user_box, runner, run=script)
    found = outputs(runner)
    assert (done.returncode, found["status"], found["refused"]) == (3, "3", "1"), done.stdout
    assert json.loads(found["outputs"]) == {"status": "0", "a": "b<<c", "text": "refused=0\n\né"}
    with open(found["log"]) as log:
        assert [json.loads(line)["event"] for line in log] == ["start", "connect", "end"]


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ('ln -sf /proc/self/environ "$GITHUB_OUTPUT"', "it is a link"),
        pytest.param('echo "a<<END" > "$GITHUB_OUTPUT"', "no line ends a", marks=pytest.mark.slow),
        pytest.param('echo "a b" > "$GITHUB_OUTPUT"', "the line 'a b'", marks=pytest.mark.slow),
        pytest.param('seq 99999 > "$GITHUB_OUTPUT"', "larger than 64", marks=pytest.mark.slow),
    ],
)
def test_outputs_that_cannot_be_read_fail_the_step(user_box, script, words):
    done, summary = action(user_box, runner := pull_request(user_box, {}, {}), run=script)
    assert done.returncode == 125 and words in summary, done.stdout
    assert outputs(runner)["outputs"] == "{}" and outputs(runner)["log"]


def test_the_checkouts_token_is_hidden_in_each_layout(user_box):
    box = user_box
    runner = pull_request(box, {"stockade.yaml": f"filesystem: {{read: [{box.base}/temp]}}"}, {})
    key, header = "http.https://forge.test/.extraheader", f"AUTHORIZATION: basic {CANARY}"
    box.git("submodule", "add", box.base / "origin", "sub")
    included = runner["RUNNER_TEMP"] / "git-credentials-1.config"
    box.git("config", "--file", included, key, header)
    for folder, gitdir in ((".", ".git"), ("sub", ".git/modules/sub")):
        box.git("-C", folder, "config", key, header)
        box.git("-C", folder, "config", f"includeIf.gitdir:{box.project}/{gitdir}.path", included)
    box.git("remote", "add", "gitlab", f"https://gitlab-ci-token:{CANARY}@forge.test/a.git")
    script = (
        f"set +e; git config -l; git -C sub config -l; grep -rh canary .git {included}; git status"
    )
    assert ok(box.host("sh", "-c", script)).count(CANARY) == 9
    output = ok(action(box, runner, run=script)[0])
    assert CANARY not in output and "remote.gitlab.url=https://forge.test/a.git" in output


@pytest.mark.parametrize(
    "script", ["false\necho x", "false | cat", "[[ -n $BASH ]] && echo ${BASH_VERSION:0:0}x"]
)
def test_the_script_runs_as_a_bash_step_does(user_box, script):
    box, script = user_box, f"echo started\n{script}"
    step = box.write(box.outside / "step.sh", script)
    plain = box.host("bash", "--noprofile", "--norc", "-eo", "pipefail", step)
    done, _ = action(box, pull_request(box, {}, {}), run=script)
    assert done.returncode == plain.returncode, done.stdout
    assert f"probes passed\n{plain.stdout}\n::" in done.stdout


@pytest.mark.parametrize(
    ("base", "inputs", "words"),
    [
        ({}, {"profiles": "new.yaml"}, "cannot read"),
        ({"stockade.yaml": "extends: ['${PWD}/new.yaml']"}, {}, "from the proposed change"),
        ({"stockade.yml": "{}"}, {}, "would not be read"),
        ({}, {"fail-on-block": "yes"}, "fail-on-block is 'yes'"),
        (
            {"stockade.yaml": "seccomp: ./s.yaml", "s.yaml": "{extends: strict, refuse: [setsid]}"},
            {},
            "verify failed",
        ),
    ],
)
def test_a_job_that_must_not_run(user_box, base, inputs, words):
    runner = pull_request(user_box, base, {"new.yaml": "{}"})
    done, summary = action(user_box, runner, run="touch marker", **inputs)
    assert done.returncode == 125 and words in summary, done.stdout
    assert not (user_box.project / "marker").exists()
    assert outputs(runner) == {"status": "125", "refused": "0", "log": "", "outputs": "{}"}


@pytest.mark.skipif("STOCKADE_TEST_PYTHON" in os.environ, reason="the wheels are for that Python")
@pytest.mark.slow
def test_the_gitlab_example_installs_and_runs(user_box):
    box = user_box
    planted = "open('marker', 'w')"
    change = {"stockade.yaml": "env: {set: {FROM: change}}", "venv.py": planted, "pip.py": planted}
    pull_request(box, {"stockade.yaml": "env: {set: {FROM: base}}"}, change)
    source = box.base / "source"
    shutil.copytree(system.REPOSITORY, source, symlinks=True, ignore=shutil.ignore_patterns(".*"))
    system.run("chown", "-hR", box.uid, source)
    box.repository(cwd=source)
    job = yaml.safe_load((CI / "gitlab-ci.yml").read_text())["agent"]
    env = job["variables"] | OFFLINE | {"STOCKADE_CI_RUN": "echo $FROM > result; exit 7"}
    env |= {"STOCKADE_REPOSITORY": source, "STOCKADE_COMMIT": "origin/main", "TMPDIR": box.outside}
    env["CI_MERGE_REQUEST_TARGET_BRANCH_NAME"] = "main"
    done = box.host("bash", "-ec", "\n".join(job["script"]), env=env)
    assert done.returncode == 7, done.stdout + done.stderr
    assert (box.project / "result").read_text() == "base\n"
    assert '"status": 7' in (box.project / job["artifacts"]["paths"][0]).read_text()
    assert not (box.project / "marker").exists()


@pytest.mark.parametrize("restricted", [0, 1])
def test_the_apparmor_profile_is_loaded_only_where_needed(root_box, restricted):
    box = root_box
    box.stub("apparmor_parser", 'echo "$1"; cat "$2"')
    upper, work = box.mkdir(box.outside / "upper"), box.mkdir(box.outside / "work")
    script = f"""
        mount -t overlay -o lowerdir=/etc,upperdir={upper},workdir={work} test /etc
        mount -t tmpfs test /proc/sys/kernel; mkdir -p /etc/apparmor.d
        echo {restricted} > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
        {CI}/apparmor {STOCKADE}
    """
    with system.tmpfs(box.outside, 0):
        upper.mkdir()
        work.mkdir()
        loaded = ok(box.host("unshare", "-m", "sh", "-ec", script))
    assert (
        (loaded.startswith("-r\n") and '"/usr/bin/bwrap"' in loaded) if restricted else not loaded
    )


def test_actionlint_accepts_the_workflow_the_action_and_the_recipe(tmp_path):
    path = f"{system.TOOLS}/actionlint/bin:{os.environ['PATH']}"
    for name in ("ci", ".github"):
        shutil.copytree(system.REPOSITORY / name, tmp_path / name)
    (tmp_path / ".git").mkdir()
    recipe = (system.REPOSITORY / "docs/ci.md").read_text().split("```yaml\n")[2].split("```")[0]
    workflows = tmp_path / ".github/workflows"
    (workflows / "recipe.yml").write_text(recipe.replace("YOUR-ORG/stockade/ci@COMMIT", "./ci"))
    assert system.run("actionlint", cwd=tmp_path, env={"PATH": path}) == ""
    (workflows / "wrong.yml").write_text(
        (workflows / "recipe.yml").read_text().replace("profiles:", "profile:")
    )
    with pytest.raises(AssertionError, match='input "profile" is not defined'):
        system.run("actionlint", cwd=tmp_path, env={"PATH": path})


@pytest.mark.slow
def test_what_a_job_leaves_beside_its_outputs_does_not_spoil_the_step(user_box):
    runner = pull_request(user_box, {}, {})
    script = f'cd "${{GITHUB_OUTPUT%/*}}"; echo "at $PWD"; mkdir -p {"a/" * 1100}; chmod 0 a'
    done, summary = action(user_box, runner, run=script)
    assert (done.returncode, outputs(runner)["status"]) == (0, "0"), done.stdout[-2000:]
    [folder] = [line[3:] for line in done.stdout.splitlines() if line.startswith("at /")]
    assert "ended with status 0" in summary and not os.path.exists(os.path.dirname(folder))
