import json

import pytest

from support import system
from support.box import CANARY, ok, refused
from support.network import Web


@pytest.fixture
def manage(tmp_path):
    """Installs a managed policy, in the tests' own mounts."""
    layer = tmp_path / "etc"
    (layer / "stockade").mkdir(parents=True)
    for name in ("hosts", "resolv.conf"):
        (layer / name).write_text(system.run("cat", f"/etc/{name}"))
    (policy := layer / "stockade/policy.yaml").touch()
    system.run("mount", "-t", "overlay", "-o", f"lowerdir={layer}:/etc", "test", "/etc")
    yield policy
    system.run("umount", "--lazy", "/etc")


def test_its_denials_cannot_be_lifted(box, manage):
    secret, kept = box.write(box.outside / "vault/deep/key"), box.write("ci/deep/job", "old")
    manage.write_text(f"filesystem: {{deny: {box.outside}/vault, protect: ci}}")
    script = f"cat {secret}; echo new > {kept}; echo ran"
    assert box.sh(script, "--read", secret, "--write", kept.parent).stdout == "ran\n"
    assert kept.read_text() == "old"
    refused(box.run("true", cwd=secret.parent), "policy.yaml:1")


def test_a_lock_holds_on_what_is_finally_reachable(user_box, manage, serve):
    box = user_box
    allowed, other, local = serve(Web), serve(Web, "other.test"), serve(Web, "127.0.0.1")
    secret, shared = (
        box.write(box.outside / "secret"),
        box.write(box.base / "shared/file", "shared\n"),
    )
    manage.write_text(f"""
        locked: [network.allow, filesystem.read, seccomp, limits.time]
        network: {{allow: "{allowed.target}"}}
        filesystem: {{read: {shared.parent}}}
        limits: {{time: 1h}}
    """)
    flags = box.profile(f"""
        network: {{trusted: "{other.target}", forward: {local.port}, registries: pip}}
        git: {{remote: "{other.url}/app.git"}}
        filesystem: {{write: {box.outside}}}
        seccomp: nested
        limits: {{time: 2h}}
    """)
    box.env["PIP_INDEX_URL"] = other.url
    script = (
        f"echo ready; read x; cat {secret} {shared}; curl -sf {allowed.url} {local.url} {other.url}"
    )
    launcher = box.spawn(f"{script}; unshare -U echo nested", *flags)
    before = other.connections  # the launcher's own look for a download host
    refused(box.stockade("allow", other.target), "locks network.allow")
    output, errors = launcher.communicate("\n")
    assert (output, other.connections, local.connections) == ("shared\nhello\n", before, 0)
    assert f"{flags[1]}:4: {box.outside} is dropped" in errors
    overridden = json.loads(ok(box.stockade("explain", "--json", *flags)))["overridden"]
    assert {line.split()[-1] for line in overridden} == {
        "network.allow",
        "filesystem.read",
        "seccomp",
        "limits.time",
    }
    assert box.run("--seccomp", "strict", "--timeout", "1m", "--read", shared, "true").stderr == ""
    assert CANARY not in output


def test_other_ways_round(user_box, manage):
    box = user_box
    secret = box.write(box.outside / "secret")
    box.write(box.home / ".gitconfig", f"[core]\nexcludesfile = {secret}\n")
    manage.write_text(f"""
        locked: [workspace, network.allow]
        workspace: read-only
        filesystem: {{deny: {box.outside}}}
        git: {{remote: "https://api.test/app.git", push: "agent/*"}}
    """)
    wider = box.profile('git: {remote: "https://api.test/app.git", push: main}')
    done = box.sh("touch made; cat /run/stockade/gitignore", "--write", ".", *wider)
    assert (done.stdout, list(box.project.iterdir())) == ("", [])
    assert "the git entry for /app is dropped" in done.stderr
    manage.write_text("locked: network.allow\nnetwork: {registries: pip}")
    refused(box.stockade("explain"), "cannot have registries")


@pytest.mark.parametrize("fault", ["invalid", "unknown lock", "unreadable", "not root's"])
def test_a_bad_one_stops_every_run(user_box, manage, fault):
    manage.write_text(
        {"invalid": "network: [", "unknown lock": "locked: alow"}.get(fault, "version: 1")
    )
    manage.chmod({"unreadable": 0o600, "not root's": 0o666}.get(fault, 0o644))
    refused(user_box.run("touch", "marker"), "/etc/stockade/policy.yaml")
    assert not (user_box.project / "marker").exists()
