"""Real pip and npm, against registries that redirect their downloads to a second host."""

import base64
import io
import json
import sys
import tarfile
import zipfile

import pytest

from support.box import CANARY, never_ran, ok
from support.graphs import agent, run_graph, write_graph
from support.network import Web

TOKEN = f"{CANARY}-token"
BASIC = "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode()


def wheel():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("demo.py", "print('installed')")
        archive.writestr(
            "demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1\n"
        )
        archive.writestr("demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("demo-1.dist-info/RECORD", "")
    return data.getvalue()


def tarball():
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        files = {
            "package.json": '{"name":"demo","version":"1.0.0"}',
            "index.js": "console.log('installed')",
        }
        for name, text in files.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


@pytest.fixture
def registry(serve):
    class Downloads(Web):
        def respond(self):
            self.reply(wheel() if self.path.endswith(".whl") else tarball(), "application/zip")

    class Registry(Web):
        def respond(self):
            if self.server.login not in (None, self.headers["Authorization"]):
                self.reply(b"", status=401)
            elif self.command == "POST":
                self.reply(b"{}", "application/json")
            elif self.path.startswith("/files/"):
                self.send_response(302)
                self.send_header("Location", downloads.url + self.path)
                self.send_header("Content-Length", "0")
                self.end_headers()
            elif self.path.startswith("/simple/"):
                self.reply(b'<a href="/files/demo-1-py3-none-any.whl">demo</a>', "text/html")
            else:
                dist = {"tarball": f"{self.server.url}/files/demo.tgz"}
                versions = {"1.0.0": {"name": "demo", "version": "1.0.0", "dist": dist}}
                page = {"name": "demo", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
                self.reply(json.dumps(page).encode(), "application/json")

    downloads, server = serve(Downloads, "other.test"), serve(Registry)
    server.login, server.downloads = None, downloads
    return server


PIP = "python3 -m pip install -q --target lib demo && PYTHONPATH=lib python3 -m demo"
NPM = "npm install demo >&2 && node -e 'require(\"demo\")'"
LOOK = "; env; cat /run/stockade/pip.conf /run/stockade/npmrc; true"


@pytest.mark.parametrize("login", [False, True])
def test_pip(box, registry, login):
    registry.login = BASIC if login else None
    url = registry.url.replace("//", f"//me:{TOKEN}@" if login else "//")
    config = f"[global]\nindex-url = {url}/simple\ntrusted-host = api.test other.test\n"
    box.write(box.home / ".config/pip/pip.conf", config)
    output = ok(done := box.sh(PIP + LOOK, "-p", "python", "--fail-on-block"))
    assert output.startswith("installed\n"), done.stderr
    assert TOKEN not in output
    assert box.host("grep", "-r", TOKEN, box.state).stdout == ""
    assert not (box.home / ".cache").exists()


@pytest.mark.parametrize("login", [False, True])
def test_npm(user_box, registry, login):
    box = user_box
    box.env |= {"PATH": "/usr/bin:/bin:/usr/local/bin", "MY_TOKEN": TOKEN}
    registry.login = f"Bearer {TOKEN}" if login else None
    token = f"//{registry.target}/:_authToken=${{MY_TOKEN}}\r\n" * login
    box.write(box.home / ".npmrc", f"registry={registry.url}/\r\n{token}")
    box.write("package.json", '{"name": "app", "version": "1.0.0"}')
    output = ok(done := box.sh(NPM + LOOK, "-p", "node", "--fail-on-block"))
    assert output.startswith("installed\n"), done.stderr
    assert TOKEN not in output
    assert not (box.home / ".npm/_cacache").exists()
    box.sh(f"npm publish; curl -X PUT {registry.url}/app -d x", "-p", "node")
    assert "PUT" not in {method for method, _, _, _ in registry.seen}


def test_the_token_is_for_downloads_even_where_the_host_is_allowed(user_box, registry):
    box = user_box
    box.env["PATH"] += ":/usr/local/bin"
    settings = f"registry={registry.url}/\n//{registry.target}/:_authToken={TOKEN}\n"
    box.write(box.home / ".npmrc", settings)
    box.write("package.json", '{"name": "app", "version": "2.0.0"}')
    box.sh("npm install demo; npm publish", "-p", "node", "--allow-host", "*:*")
    seen = {(m, TOKEN in (headers["Authorization"] or "")) for m, _, headers, _ in registry.seen}
    assert {("GET", True), ("POST", True), ("PUT", False)} <= seen
    assert ("PUT", True) not in seen


def test_a_token_in_a_system_folder_is_hidden(user_box, registry):
    text = f"registry={registry.url}/\n//{registry.target}/:_authToken={TOKEN}\n"
    file = user_box.write(user_box.outside / "npmrc", text)
    user_box.env |= {
        "PATH": "/usr/bin:/bin:/usr/local/bin",
        "NPM_CONFIG_GLOBALCONFIG": "/opt/npmrc",
    }
    done = user_box.under_mounts(
        f"mount --bind {file.parent} /opt",
        "run",
        "-p",
        "node",
        "cat",
        "/opt/npmrc",
        "/run/stockade/npmrc",
    )
    assert ("_authToken" in done.stdout, TOKEN in done.stdout) == (True, False)


def test_the_repository_does_not_choose_and_the_hint_names_the_profile(user_box, registry, serve):
    box, theirs = user_box, serve(Web, "sub.wild.test")
    box.env["PATH"] += ":/usr/local/bin"
    box.write(box.home / ".npmrc", f"registry={registry.url}/\n")
    box.write("package.json", "{}")
    box.write(".npmrc", f"registry={theirs.url}/\n")
    script = f"curl -s {theirs.url} {registry.url}/demo"
    assert "-p node" in box.sh(script).stderr
    assert registry.connections == 0
    assert "versions" in box.sh(script, "-p", "node").stdout
    assert theirs.connections == 0


@pytest.mark.parametrize(
    ("profile", "program", "words"),
    [
        ("java", "mvn", "[ERROR] Cannot access central (https://api.test/m2) in offline mode and"),
        ("rust", "cargo", 'TRACE "/h/.cargo/registry/index/api.test-1949cf8c6b5b557f/.cache/x"'),
    ],
)
def test_defaults_come_from_the_tool(user_box, profile, program, words):
    assert user_box.explain("api.test", "-p", profile)["verdict"] == "denied"
    user_box.stub(program, f"echo '{words}' >&2")
    assert user_box.explain("api.test", "-p", profile)["verdict"] == "allowed"


def test_the_answer_is_kept_until_the_settings_change(user_box, registry):
    box = user_box
    box.stub("go", f"echo >> {box.outside}/asked; echo \"GOPROXY='$GOPROXY'\"")
    for proxy in (f"{registry.url},direct", f"{registry.url},direct", f"{registry.url}/other"):
        assert ok(box.sh("cat $GOENV", "-p", "go", env={"GOPROXY": proxy})).count(registry.url) == 1
    assert (box.outside / "asked").read_text() == "\n\n"


@pytest.mark.parametrize(
    ("profile", "name", "text"),
    [
        (
            "rust",
            ".cargo/config.toml",
            '[source.crates-io]\nreplace-with = "m"\n[source.m]\nregistry = "sparse+{}/"',
        ),
        (
            "java",
            ".m2/settings.xml",
            "<settings><!-- <mirror><url>http://a.test</url> --><mirrors><mirror>"
            "<mirrorOf>*</mirrorOf><url>{}</url></mirror></mirrors></settings>",
        ),
    ],
)
def test_mirrors_named_in_a_file(user_box, registry, profile, name, text):
    user_box.write(user_box.home / name, text.format(registry.url))
    output = ok(user_box.sh(f"curl -sf {registry.url}/demo && cat ~/{name}", "-p", profile))
    assert output.count(registry.url) == 2


def test_oversized_settings_are_refused_and_not_skipped(user_box, registry):
    mirror = f"<mirror><mirrorOf>*</mirrorOf><url>{registry.url}</url></mirror>"
    mirror = f"<settings><mirrors>{mirror}</mirrors></settings>"
    user_box.write(user_box.home / ".m2/settings.xml", mirror + " " * 300_000)
    done = user_box.sh("echo ran", "-p", "java")
    assert never_ran(done).stdout == ""
    assert "settings.xml" in done.stderr and "larger than" in done.stderr
    user_box.write(user_box.home / ".m2/settings.xml", mirror)
    assert ok(user_box.sh("echo ran", "-p", "java")) == "ran\n"


def pip_settings(box, registry):
    url = registry.url.replace("//", f"//me:{TOKEN}@")
    registry.login = BASIC
    box.write(box.home / ".config/pip/pip.conf", f"[global]\nindex-url = {url}/simple\n")


def own_requests(box):
    events = (*box.events(), *box.events("request"))
    return {(e["event"], e["host"], e["decision"]) for e in events if e["route"] == "registry"}


def test_the_launchers_requests_are_logged_and_made_once(box, registry):
    pip_settings(box, registry)
    ok(box.sh(f"curl -sf {registry.downloads.url}/a.whl -o /dev/null", "-p", "python"))
    assert own_requests(box) == {
        (event, host, "allow")
        for event in ("connect", "request")
        for host in ("api.test", "other.test")
    }
    logged = [e for e in box.events("request") if e["route"] == "registry"]
    assert [e["credential"] for e in logged] == ["STOCKADE_PIP_1", "STOCKADE_PIP_1", None]
    assert {headers["Authorization"] for _, _, headers, _ in registry.downloads.seen} == {None}
    registry.seen.clear()
    ok(box.sh("true", "-p", "python"))
    assert registry.seen == []


@pytest.mark.parametrize(
    ("denied", "reached"),
    [
        ("api.test", 0),
        pytest.param("198.51.100.10", 0, marks=pytest.mark.slow),
        ("other.test", 2),
        pytest.param("198.51.100.11", 2, marks=pytest.mark.slow),
    ],
)
def test_the_launcher_sends_nothing_to_a_denied_host(user_box, registry, denied, reached):
    box = user_box
    pip_settings(box, registry)
    flags = ("-p", "python", "--fail-on-block")
    assert ok(box.sh("echo ran", *flags, "--deny-host", denied)) == "ran\n"
    assert (registry.connections, registry.downloads.connections) == (reached, 0)
    assert "deny" in {decision for *_, decision in own_requests(box)}
    ok(box.sh("true", *flags))
    assert registry.downloads.connections == 1


def test_the_launcher_keeps_to_a_denied_path(user_box, registry):
    pip_settings(user_box, registry)
    denial = user_box.profile("network: {deny: [{host: api.test, paths: ['/files/**']}]}")
    ok(user_box.sh("true", "-p", "python", *denial))
    assert [path for _, path, _, _ in registry.seen] == ["/simple/pip/"]


@pytest.mark.parametrize(
    "name",
    [
        "localhost",
        pytest.param("127.0.0.1", marks=pytest.mark.slow),
        "loop.wild.test",
        "198.51.100.1",
    ],
)
def test_a_registry_cannot_lead_to_this_machine(user_box, registry, serve, name):
    local = serve(Web, "this-machine.test" if name == "198.51.100.1" else "localhost")
    registry.downloads.url = url = f"http://{name}:{local.port}"
    pip_settings(user_box, registry)
    for _ in range(2):
        assert ok(user_box.sh(f"curl -sf {url}; echo ran", "-p", "python")) == "ran\n"
    assert registry.connections and not local.connections


def test_the_launcher_uses_the_companys_proxy_and_authority(user_box, serve, network):
    box, mirror, proxy = user_box, serve(Web, tls=True), serve(Web, "other.test")
    flags = ("-p", "python", *box.profile(f"network: {{ca: {network.certificate}}}"))
    ok(box.sh("true", *flags, env={"PIP_INDEX_URL": mirror.url}))
    assert mirror.seen[0][1] == "/pip/"
    ok(box.sh("true", *flags, env={"PIP_INDEX_URL": "http://a.test:81", "http_proxy": proxy.url}))
    assert proxy.seen[0][1] == "http://a.test:81/pip/"


def test_commands_that_only_report_send_nothing(user_box, registry):
    box = user_box
    pip_settings(box, registry)
    box.write("requirements.txt", "")
    api = "import stockade; print(stockade.Sandbox().explain('api.test'))"
    for command in (["init"], ["trust"], ["explain"], ["explain", "--json"], ["verify"]):
        assert TOKEN not in ok(box.stockade(*command))
    ok(box.host(sys.executable, "-c", api))
    assert registry.connections == 0
    ok(box.sh("true"))
    assert registry.connections


def counting_pip(box, then='exec /usr/bin/python3 -m pip "$@"'):
    box.stub("pip", f"echo >> {box.outside}/asked\n{then}")
    return box.outside / "asked"


def test_a_graph_check_runs_and_sends_nothing(box, registry):
    pip_settings(box, registry)
    asked = counting_pip(box)
    for rules, status in (({"deny": ["api.test"]}, 0), ({}, 1)):
        write_graph(box, a=agent("true", profile={"network": {"registries": ["pip"], **rules}}))
        assert box.stockade("graph", "check", "graph.yaml").returncode == status
    assert (registry.connections, asked.exists()) == (0, False)
    ok(box.sh("true", "-p", "python"))
    assert registry.connections and asked.exists()


def test_a_check_distrusts_a_registry_that_it_does_not_know(user_box):
    box = user_box
    counting_pip(box, "echo \"global.index-url='https://api.test/simple'\"")
    network = {"registries": ["pip"], "trusted": ["api.test"]}
    write_graph(box, a=agent("true", profile={"network": network}))
    done = box.stockade("graph", "check", "graph.yaml")
    assert done.returncode == 1 and "counts as an untrusted host" in done.stderr
    ok(box.stockade("explain", "-p", "python"))
    ok(box.stockade("graph", "check", "graph.yaml"))


def test_a_graph_is_checked_again_with_its_download_hosts(user_box, registry):
    box = user_box
    pip_settings(box, registry)
    network = {"registries": ["pip"], "trusted": [registry.target]}
    write_graph(box, a=agent("touch ran", profile={"network": network}))
    ok(box.stockade("graph", "check", "graph.yaml"))
    done = box.stockade("graph", "run", "graph.yaml")
    assert done.returncode == 125 and "untrusted input: a reaches other.test" in done.stderr
    assert ("request", "other.test", "allow") in own_requests(box)
    assert not (box.project / "ran").exists()
    network["trusted"].append(registry.downloads.target)
    write_graph(box, a=agent("touch ran", profile={"network": network}))
    run_graph(box)
    assert (box.project / "ran").exists()


def test_a_package_manager_that_is_asked_cannot_send(user_box, serve):
    box, updates = user_box, serve(Web, "other.test")
    box.stub("go", f"curl -s {updates.url}; echo GOPROXY=https://api.test")
    assert box.explain("api.test", "-p", "go")["verdict"] == "allowed"
    assert updates.connections == 0
    assert ok(box.host(box.base / "stubs/go")).startswith("hello")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("exit 3", "status 3"),
        ("kill -9 $$", "status -9"),
        ("echo Segmentation fault; exit", "did not print"),
        ("exec sleep 600", "did not finish"),
    ],
)
def test_a_package_manager_that_fails(user_box, fault, words):
    box = user_box
    text = f"[global]\nindex-url = http://me:{TOKEN}@api.test/simple\n"
    settings = box.write(box.outside / "pip.conf", text)
    box.env["PIP_CONFIG_FILE"] = settings
    broken = box.write(box.outside / "broken", "control\n")
    box.stub(
        "pip",
        f"""
        if [ $1 = install ]; then echo '  -i, --index-url <url>  (default http://other.test/s)'
        elif [ -e {broken} ]; then {fault}
        else echo "global.index-url='http://me:{TOKEN}@api.test/simple'"; fi
        """,
    )
    script = f"cat {settings} {broken}; curl -s http://other.test"
    done = box.sh(script, "-p", "python", "--read", box.home, "--read", box.outside)
    assert done.stdout.startswith("control\n") and "no rule allows it" in done.stdout
    assert TOKEN not in done.stdout + done.stderr
    assert "no registry of pip is allowed" in done.stderr and words in done.stderr
    broken.unlink()
    assert box.explain("api.test:80", "-p", "python")["verdict"] == "allowed"


def test_a_variable_in_the_settings_is_not_kept_stale(user_box):
    box = user_box
    box.env["PATH"] += ":/usr/local/bin"
    box.write(box.home / ".npmrc", "registry=${MIRROR}\n")
    for host in ("api.test", "other.test"):
        box.env["MIRROR"] = f"https://{host}/"
        assert box.explain(host, "-p", "node")["verdict"] == "allowed"
