import json
import socketserver

import yaml

from support.box import CANARY, ok, refused
from support.network import Web


def learn(box, script, *flags):
    return box.stockade("learn", *flags, "--", "sh", "-c", script)


def test_what_it_proposes_is_narrow_and_enough(box, serve):
    server, local = serve(Web), serve(Web, "localhost")
    wanted = box.write(box.home / "notes/wanted")
    box.write(box.home / "notes/other")
    out = box.mkdir(box.outside / "out")
    script = f"""
        cat {wanted} /no/such/file; cd ..; echo made > outside/out/new
        curl -fs {server.url} {local.url}; grep TracerPid /proc/self/status; strace true
    """
    done = learn(box, script, "--seccomp", "strict")
    assert yaml.safe_load(ok(done)) == {
        "version": 1,
        "filesystem": {"read": ["~/notes/wanted"], "write": [str(out)]},
        "network": {"allow": [server.target], "forward": [str(local.port)]},
    }
    assert "make or remove new there" in done.stdout
    assert "# Not proposed: ptrace (refused by seccomp)" in done.stdout
    assert CANARY not in done.stderr and "TracerPid" in done.stderr
    assert (server.connections, local.connections, list(out.iterdir())) == (0, 0, [])
    again = box.sh(script, *box.profile(done.stdout))
    assert again.stdout.startswith(f"{CANARY}hello\nhello\n")
    assert (out / "new").read_text() == "made\n"


def test_secrets_denials_and_protections_are_never_proposed(user_box):
    box = user_box
    box.repository()
    key = box.write(box.home / ".ssh/id_ed25519")
    box.link("innocent", key)
    box.write(".mcp.json")
    names = (".env", "denied.pem", "plain")
    dotenv, denied, plain = (box.write(box.outside / name) for name in names)
    script = f"cat {key} innocent {dotenv} {denied} {plain}; ls ~/.ssh; echo >> .mcp.json"
    script += "; curl -s http://other.test; mkdir /srv"
    flags = ("--json", "--deny", f"{box.outside}/*.pem", "--deny-host", "other.test")
    report = json.loads(ok(learn(box, script, *flags)))
    assert [rule["value"] for rule in report["rules"]] == [str(plain)]
    withheld = {each["value"]: each["reason"] for each in report["withheld"]}
    assert {withheld[str(path)] for path in (key, key.parent, dotenv)} == {"a built-in secret"}
    assert withheld[str(denied)].startswith("denied")
    assert withheld[f"{box.project}/.mcp.json"].startswith("protected")
    assert withheld["other.test:80"] == "denied by --deny-host"


def test_names_and_output_cannot_add_rules(user_box):
    box = user_box
    odd = box.write(box.outside / 'a", "/etc" # ${HOME}: \\x2f')
    others = [box.write(box.outside / name) for name in ("*", "b\n    - /srv\x1b[2J", "c\udcff")]
    forged = 'echo "filesystem: {write: [/srv]}"; cat "$@"'
    done = box.stockade("learn", "sh", "-c", forged, "sh", odd, *others, errors="replace")
    [rule] = yaml.safe_load(ok(done))["filesystem"].values()
    assert len(rule) == 1 and "\x1b" not in done.stdout
    assert done.stdout.count("a profile cannot hold its name") == 3
    assert ok(box.run(*box.profile(done.stdout), "cat", odd)) == CANARY


def test_a_socket_and_a_looked_up_name(user_box):
    path = user_box.outside / "service"
    with socketserver.UnixStreamServer(str(path), Web):
        path.chmod(0o777)
        script = f"socat - UNIX-CONNECT:{path}; getent hosts api.test"
        proposal = yaml.safe_load(ok(learn(user_box, script)))
    assert proposal["filesystem"] == {"sockets": [str(path)]}
    assert proposal["network"] == {"allow": ["api.test"]}


def test_without_a_trace_nothing_runs(user_box):
    user_box.stub("strace", "echo broken >&2; exit 1")
    refused(learn(user_box, "touch marker"), "strace could not attach", "broken")
    assert not (user_box.project / "marker").exists()
