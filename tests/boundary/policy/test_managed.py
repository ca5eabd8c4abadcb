import json
import socket

import pytest

from support.box import CANARY, ok, refused
from support.network import Web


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


def overridden(box, *flags, **options):
    """The locks that dropped something."""
    found = json.loads(ok(box.stockade("explain", "--json", *flags, **options)))
    return {line.split()[-1] for line in found["overridden"]}


@pytest.mark.parametrize("name", ["corp.yaml", "./corp.yaml"])
def test_a_locked_seccomp_file_is_not_replaced_by_its_namesake(user_box, manage, name):
    box = user_box
    manage.with_name("corp.yaml").write_text("extends: default\nrefuse: [mkdir, mkdirat]")
    manage.write_text(f"locked: seccomp\nseccomp: {name}")
    box.write("corp.yaml", "extends: default")
    for choice in (name, "strict"):  # neither is within the managed file
        done = box.sh("mkdir made; touch ran", "--seccomp", choice)
        assert "locks seccomp" in done.stderr
        assert not (box.project / "made").exists()
        (box.project / "ran").unlink()
    box.write("corp.yaml", "extends: strict\nrefuse: [mkdir, mkdirat]")
    assert overridden(box, "--seccomp", name) == set()


def test_a_users_profile_does_not_stand_in_for_one_that_it_extends(box, manage):
    manage.write_text("locked: network.allow\nextends: claude")
    builtin = json.loads(ok(box.stockade("profiles", "--json", "codex")))["path"]
    box.link(box.home / ".config/stockade/profiles/claude.yaml", builtin)
    verdicts = [box.explain(host)["verdict"] for host in ("api.anthropic.com", "api.openai.com")]
    assert verdicts == ["allowed", "denied"]


@pytest.mark.parametrize(
    ("key", "managed", "same", "lookalike"),
    [
        ("env.set", "env: {set: {A: b}}", "env: {set: {A: b}}", "env: {set: {A: c}}"),
        ("env.set", "env: {set: {A: b}}", "version: 1", "credentials: {name: A, hosts: a.test}"),
        ("env.pass", "env: {pass: CI_*}", "env: {pass: CI_JOB}", "env: {pass: ci_*}"),
        ("home", "home: shared:a", "home: SHARED:a", "home: shared:A"),
        ("workspace", "workspace: review", "workspace: none", "workspace: Direct"),
        (
            "network.publish",
            "network: {publish: 8123}",
            "network: {publish: 08123}",
            "network: {publish: 8124}",
        ),
        ("network.unlisted", "version: 1", "network: {unlisted: DENY}", "network: {unlisted: ASK}"),
        ("limits.time", "limits: {time: 1m}", "limits: {time: 60}", "limits: {time: 1h}"),
        (
            "limits.memory",
            "limits: {memory: 1G}",
            "limits: {memory: 1024M}",
            "limits: {memory: 1T}",
        ),
        ("limits.tmp", "limits: {tmp: 1G}", "limits: {tmp: 1 GiB}", "limits: {tmp: 1025M}"),
        ("limits.log", "version: 1", "limits: {log: 1G}", "limits: {log: 2G}"),
        ("limits.log", "limits: {log: 2M}", "limits: {log: 2mb}", "limits: {log: 2G}"),
        (
            "limits.processes",
            "limits: {processes: 90}",
            "limits: {processes: 9}",
            "limits: {processes: 100}",
        ),
        *(
            (f"network.{key}", *(f"network: {{{key}: '{host}'}}" for host in hosts))
            for key in ("allow", "trusted")
            for hosts in [
                ("a.test", "https://A.test.", "a.test:*"),
                ("*.a.test", "b.a.test", "*.ba.test"),
            ]
        ),
        *(
            ("credentials", *(f"credentials: {{name: A, {rest}}}" for rest in (own, same, other)))
            for own, same in [("hosts: a.test", "hosts: A.TEST, from: {env: A}")]
            for other in ("hosts: b.test", "hosts: a.test, from: {env: B}")
        ),
        (
            "network.inspect",
            "network: {inspect: all}",
            "network: {allow: a.test}",
            "network: {allow: {host: a.test, inspect: false}}",
        ),
    ],
)
def test_a_lock_compares_what_values_mean(user_box, manage, key, managed, same, lookalike):
    manage.write_text(f"locked: {key}\n{managed}")
    assert overridden(user_box, *user_box.profile(same)) == set()
    assert overridden(user_box, *user_box.profile(lookalike)) == {key}


def test_a_dropped_credentials_value_stays_outside(user_box, manage):
    manage.write_text("locked: credentials")
    flags = user_box.profile("env: {pass: MY_*}\ncredentials: {name: MY_KEY, hosts: a.test}")
    env = {"MY_KEY": CANARY, "MY_NAME": "ada"}
    assert ok(user_box.sh("echo $MY_KEY $MY_NAME", *flags, env=env)) == "ada\n"


@pytest.mark.parametrize("mode", ["read-only", "none"])
def test_locked_review_is_not_left_by_a_narrower_mode_and_a_grant(box, manage, mode):
    manage.write_text("locked: workspace\nworkspace: review")
    flags = box.profile(f"workspace: {mode}\nfilesystem: {{write: .}}")
    assert box.sh(f"touch {box.project}/made; echo ran", *flags).stdout == "ran\n"
    assert not (box.project / "made").exists()


def test_a_locked_grant_opens_no_secret_by_another_path(box, manage):
    key, plain = box.write(box.home / "dotfiles/kube/config"), box.write(box.home / "a", "plain\n")
    box.link(box.home / ".kube", key.parent)
    box.write(".env")
    manage.write_text("locked: filesystem.read\nfilesystem: {read: ~}")
    output = box.sh(f"cat {plain} {key} .env", "--read", "~/.kube", "--read", ".env").stdout
    assert output == "plain\n# Hidden by Stockade.\n"


def test_a_locked_write_does_not_reach_what_is_read_only_within_it(box, manage):
    kept = box.write(box.outside / "docs/kept", "old")
    manage.write_text(
        f"locked: filesystem.write\nfilesystem: {{write: {box.outside}, read: {kept.parent}}}"
    )
    for grant in (kept, kept.parent, f"{box.outside}/*/*"):
        box.sh(f"echo new > {kept}; touch {box.outside}/ran", "--write", grant)
        assert kept.read_text() == "old"
        (box.outside / "ran").unlink()


def test_locks_on_single_paths(user_box, manage, network):
    box = user_box
    path = box.outside / "socket"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path))
        manage.write_text("locked: filesystem.sockets")
        assert ok(box.sh(f"test -S {path} || echo absent", "--read", path)) == "absent\n"

    tasks = box.write("sub/.vscode/tasks.json", "old")
    manage.write_text("locked: filesystem.unprotect\nfilesystem: {unprotect: sub}")
    flags = box.profile(f"filesystem: {{unprotect: {tasks}}}")
    assert box.sh(f"echo new > {tasks}; echo ran", *flags).stdout == "ran\n"
    assert tasks.read_text() == "old"

    manage.write_text("locked: filesystem.devices\nfilesystem: {devices: gpu}")
    flags = box.profile(f"filesystem: {{devices: {box.link(box.outside / 'gpu', '/dev/absent')}}}")
    assert overridden(box, "-C", box.project, *flags, cwd=box.outside) == {"filesystem.devices"}

    manage.write_text(f"locked: network.ca\nnetwork: {{ca: {network.certificate}}}")
    mine = box.write(network.certificate.name, network.certificate.read_text())
    assert overridden(box, *box.profile(f"network: {{ca: {mine}}}")) == {"network.ca"}
    manage.write_text(f"locked: network.ca\nnetwork: {{ca: {mine.name}}}")
    refused(box.run("true"), "others than root can change")


def test_one_saved_as_yml_is_not_passed_over(user_box, manage):
    manage.write_text("version: 1")
    manage.rename(manage.with_suffix(".yml"))
    refused(user_box.run("true"), "policy.yml would not be read")


def test_a_variable_adds_no_authority_past_a_lock(user_box, manage, network):
    box = user_box
    box.env["SSL_CERT_FILE"] = str(network.certificate)
    manage.write_text("version: 1")
    script = "cat /run/stockade/ca-extra.pem; true"
    assert "BEGIN CERTIFICATE" in ok(box.sh(script))
    manage.write_text("locked: network.ca")
    done = box.sh(script)
    assert (ok(done), "locks network.ca" in done.stderr) == ("", True)


def test_locks_hold_for_ports_that_are_opened_later_or_saved(user_box, manage, serve):
    box, local = user_box, serve(Web, "127.0.0.1")
    manage.write_text("version: 1")
    ok(box.stockade("allow", "--project", "--publish", "8124:80"))
    ok(box.stockade("allow", "--project", "--forward", str(local.port)))
    manage.write_text('locked: [network.allow, network.publish]\nnetwork: {publish: "8123:80"}')
    script = f"echo ready; read x; curl -s {local.url}; curl -so /dev/null api.test"
    launcher = box.spawn(f"{script}; cat /run/stockade/refusals")
    assert "localhost:8123" in ok(box.stockade("allow", "--publish", "8123:80"))
    for port in ("8124:80", "8123:81", "0:81"):
        refused(box.stockade("allow", "--publish", port), "locks network.publish")
    refused(box.stockade("allow", "--forward", str(local.port)), "locks network.allow")
    assert box.host("curl", "localhost:8124").returncode == 7
    told, errors = launcher.communicate("\n")
    assert "only the administrator" in told and "stockade allow" not in told
    assert errors.count("is dropped") == 2 and local.connections == 0


def test_locks_hold_for_what_an_agents_settings_bring_in(user_box, manage, serve):
    box, site, secret = user_box, serve(Web), "made-up-5f3c9d0a7b1e4c62"
    script = box.script(box.home / "hooks/run.sh", "echo hook")
    hooks = {"Stop": [{"hooks": [{"type": "command", "command": str(script)}]}]}
    box.write(box.home / ".claude/settings.json", json.dumps({"hooks": hooks}))
    server = {"type": "http", "url": site.url, "headers": {"X-Key": secret}}
    box.write(box.home / ".claude.json", json.dumps({"mcpServers": {"a": server}}))
    line = f'{script}; curl -s -H "X-Key: $STOCKADE_MCP_A_X_KEY" {site.url}; env; cat ~/.*.json'
    flags = ("-p", "claude", "--allow-host", site.target)
    manage.write_text("version: 1")
    assert ok(box.sh(line, *flags)).startswith("hook\nhello\n")
    manage.write_text("locked: [filesystem.read, credentials]")
    done = box.sh(line, *flags)
    assert ok(done).startswith("hello\n") and secret not in done.stdout
    assert [head["X-Key"] for _, _, head, _ in site.seen] == [secret, None]
    assert f"{script} is not visible" in done.stderr and "locks credentials" in done.stderr
