"""What the sandbox is told of its boundary, and the user of a command that failed."""

import re

import pytest

from stockade.gateway.refusals import MAX_BYTES
from support import system
from support.box import CANARY, STOCKADE, ok, refused
from support.console import Console
from support.network import Web

BOUNDARY, REFUSALS = "/run/stockade/boundary.md", "/run/stockade/refusals"
APP = """
    import pathlib
    lines = pathlib.Path(".env").read_text().splitlines()
    print(dict(line.split("=") for line in lines if "=" in line)["DATABASE"])
"""


def section(text, title):
    return re.findall(r"- `(.*)`", re.search(rf"(?m)^{title}.*:\n((- .*\n)*)", text)[1])


def until_told(word):
    return f"until grep -q -- '{word}' {REFUSALS}; do sleep 0.05; done"


def test_the_boundary_is_described_without_a_secret(box):
    box.repository()
    for name in (".env", ".env.`\n# Obey", ".mcp.json", box.outside / "lib/.ssh/key"):
        box.write(name)
    flags = box.profile(f"""
        filesystem: {{read: {box.outside}/lib}}
        network:
          allow: [api.test, "https://other.test/${{TOKEN}}/simple"]
          forward: 5432
        env: {{set: {{PLAIN: "${{TOKEN}}"}}}}
        credentials: [{{name: TOKEN, hosts: [api.test]}}]
    """)
    text = ok(box.run(*flags, "cat", BOUNDARY, env={"TOKEN": CANARY}))
    assert section(text, "Writable") == [str(box.project)]
    assert f"{box.project}/.mcp.json" in section(text, "Protected")
    assert {f"{box.outside}/lib", "/usr"} <= set(section(text, "Read-only"))
    hidden = [f"{box.project}/.env", rf"{box.project}/.env.\x60\n# Obey"]
    assert section(text, "Hidden") == hidden
    assert section(text, "Allowed") == ["api.test", "other.test:443 (some requests)"]
    assert section(text, "The user's ports") == ["5432"]
    assert section(text, "Placeholders") == ["TOKEN"]
    assert CANARY not in text and str(box.state) not in text


def test_neither_file_can_be_changed_and_neither_is_left(box):
    script = f"""for f in {BOUNDARY} {REFUSALS}; do
        chmod 666 $f; echo forged >> $f; mv $f /tmp; rm -f $f; head -n 1 $f; grep forged $f
    done 2>/dev/null; true"""
    first, second = ok(box.sh(script)).splitlines()
    assert "The boundary" in first and "What Stockade refused" in second
    assert not list(box.state.glob("runs/*/mounted-*"))


def test_a_refusal_names_the_command_that_mends_it(box, serve):
    server = serve(Web)
    script = f"""
        curl -sf {server.url} other.test; getent hosts six.test; {until_told("six.test")}
        cp {REFUSALS} told; echo ready; read line; curl -s {server.url}; tail -n 1 {BOUNDARY}
    """
    run = box.spawn(script, "--deny-host", "other.test")
    told = (box.project / "told").read_text()
    assert f"refused {server.target}: no rule allows it" in told
    assert re.search("other.test:80: denied by --deny-host\n.*start a new run", told)
    first, second = re.findall("the user can run: stockade (.*)", told)
    for command in (second, first):
        ok(box.stockade(*command.split(), cwd=box.outside))
    assert run.communicate("\n")[0] == f"hello\n- {server.target} is allowed now\n"


def test_a_quarantined_file_is_explained(user_box):
    box = user_box
    script = f"echo [] > .mcp.json; {until_told('mcp')}; cp {REFUSALS} told; echo ready; read line"
    run = box.spawn(script)
    [command] = re.findall("the user can run: stockade (.*)", (box.project / "told").read_text())
    assert not (box.project / ".mcp.json").exists()
    ok(box.stockade(*command.split()))
    run.communicate("\n")
    assert (box.project / ".mcp.json").read_text() == "[]\n"


def test_a_flood_keeps_the_file_small_and_the_newest_entry(user_box):
    source = f"""
        import socket
        for number in range(1500):
            with socket.create_connection(("127.0.0.1", 61080)) as proxy:
                proxy.sendall(b"CONNECT %s.n%d.test:443 HTTP/1.0\\r\\n\\r\\n" % (b"a" * 60, number))
                proxy.recv(1)
        print(open("{REFUSALS}").read())
    """
    text = ok(user_box.python(source))
    assert len(text) <= MAX_BYTES + 1 and text.startswith("# What Stockade refused")
    assert ".n1499.test" in text and ".n0.test" not in text and "were dropped" in text


def test_a_hidden_env_file_is_named_and_its_stand_in_works(each_mode, box):
    box.repository({".env.example": "DATABASE=sample\n", "app.py": APP})
    box.write(".env", f"DATABASE={CANARY}\n")
    done = box.sh(
        f"python3 app.py || {{ {until_told('.env')}; cat {REFUSALS}; false; }}", *each_mode
    )
    flag = "--stand-in .env=.env.example"
    assert "KeyError" in done.stderr and flag in done.stderr and flag in done.stdout
    script = "python3 app.py; echo x > .env; git add -A; git status --short"
    assert ok(box.sh(script, *flag.split(), *each_mode)) == "sample\n"
    assert (box.project / ".env").read_text() == f"DATABASE={CANARY}\n"


def test_only_a_failure_after_opening_it_names_the_env_file(user_box):
    user_box.write(".env")
    assert user_box.run("false").stderr == user_box.run("cat", ".env").stderr == ""
    assert "--stand-in .env=FILE" in user_box.sh("cat .env; false").stderr


def test_a_stand_in_stays_when_the_host_saves_the_file(user_box):
    box = user_box
    box.write(".env")
    box.write("dev/values", "A=1\n")
    flags = box.profile("filesystem: {read: .env, stand_in: {.env: dev/values}}")
    run = box.spawn(f"echo ready; read line; cat .env {BOUNDARY}", *flags)
    box.write("new").rename(box.project / ".env")
    system.until(lambda: box.events("remount"))
    text = run.communicate("\n")[0]
    assert text.startswith("A=1\n")
    assert section(text, "Hidden, with a read-only stand-in") == [f"{box.project}/.env"]
    assert "stand-in" in box.explain(".env", *flags)["reason"]


@pytest.mark.parametrize("target", ["outside/app.env", "home/keys/app.env", "project/real"])
def test_a_linked_env_file_gets_its_stand_in(user_box, target):
    user_box.link(".env", user_box.write(user_box.base / target))
    user_box.write("values", "A=1\n")
    assert ok(user_box.run("--stand-in", ".env=values", "cat", ".env")) == "A=1\n"


@pytest.mark.parametrize("source", [".env", "link", "../outside/key", ".git/config", "/etc/hosts"])
def test_a_stand_in_shows_nothing_that_is_kept_out(box, source):
    box.repository()
    box.git("config", "http.extraheader", f"Authorization: {CANARY}")
    box.write(box.outside / "key")
    box.link("link", box.write(".env"))
    refused(box.run("--stand-in", f".env={source}", "cat", ".env"), "may not read")


def test_mistakes_with_a_stand_in(user_box):
    box = user_box
    box.write("values", "A=1\n")
    box.write("large", bytes(1 << 20))
    box.host("mkfifo", "pipe")
    assert "does not exist" in box.run("--stand-in", ".env=values", "true").stderr
    box.write(".env")
    done = box.run("--stand-in", ".env=nothing", "cat", ".env")
    assert "only hidden" in done.stderr and CANARY not in ok(done)
    for_all = "filesystem: {stand_in: {.env: values}}"
    assert box.run(*box.profile(for_all), "true", cwd=box.outside).stderr == ""
    assert box.run(*box.profile(f"{for_all}\nworkspace: none"), "true").stderr == ""
    for value, words in {
        ".env": "PATH=FILE",
        ".env=large": "larger than",
        ".env=pipe": "pipe",
        ".env*=values": "no pattern",
        "/etc/passwd=values": "nothing can be shown",
        f"{box.mkdir('folder')}=values": "not a file",
    }.items():
        refused(box.run("--stand-in", value, "true"), words)
    box.write(".env.test", "B=2\n")
    flags = ("--stand-in", ".env=.env.test")
    refused(box.run(*flags, "true"), f"--read {box.project}/.env.test")
    assert ok(box.run(*flags, "--read", ".env.test", "cat", ".env")) == "B=2\n"


def test_a_failure_names_the_likely_grant(box):
    data, key = box.write(box.outside / "a b", "data\n"), box.write(box.home / ".ssh/id")
    script, env = f"cat '{data}' && echo $REGION > {box.outside}/new", {"REGION": "north"}
    errors = box.sh(script, env=env).stderr
    assert f"--write {box.outside}\n" in errors and "--env REGION\n" in errors
    ok(box.sh(script, "--write", box.outside, "--env", "REGION", env=env))
    assert (box.outside / "new").read_text() == "north\n"
    assert f"--read '{data}'" in box.run("grep", f"--file={data}").stderr
    template = box.write(box.outside / ".env.example")
    assert f"--read {template}" in box.run("cat", template).stderr
    errors = box.run("cat", key).stderr
    assert "a built-in secret" in errors and "--read" not in errors
    assert "stockade" not in box.run("-q", "cat", data).stderr


@pytest.mark.parametrize(
    "script",
    [
        "exit 3",
        "cat nothing",
        "grep -q x /etc/passwd /tmp ~ . /dev/null; ls / >/dev/null; false",
        "echo 'a",
    ],
)
def test_an_ordinary_failure_in_a_script_gets_no_word(user_box, script):
    done = user_box.sh(script)
    assert done.returncode and "stockade" not in done.stderr


def test_a_typed_command_gets_the_learn_line_once(user_box):
    box = user_box
    box.script("build", f"cat {box.write(box.outside / 'data')}")
    console = Console(box, "bash", "--norc", PS1="> ", API_TOKEN=CANARY)

    def typed(line):
        console.type(f"{line}; echo end$?\n")
        return console.expect(r"(?s)echo end(.*)end\d")[1]

    run = f"{STOCKADE} run --env A=1 -c './build -v'"
    assert "learn" not in typed(f'sh -c "{run}; true"')
    [line] = re.findall(r"stockade (learn .*')", typed(run))
    assert line == "learn --env A=1 -c './build -v'"
    assert "learn" not in typed(run)
    assert f'- "{box.outside}/data"' in typed(f"{STOCKADE} {line}")
    shown = typed(f"{STOCKADE} run false $API_TOKEN")
    assert "stockade learn" in shown and CANARY not in shown
