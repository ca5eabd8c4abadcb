"""Real pip and npm, against registries that redirect their downloads to a second host."""

import base64
import io
import json
import tarfile
import zipfile

import pytest

from support.box import CANARY, ok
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
            "<!-- <mirror><url>http://a.test</url> --><mirror><url>{}</url></mirror>",
        ),
    ],
)
def test_mirrors_named_in_a_file(user_box, registry, profile, name, text):
    user_box.write(user_box.home / name, text.format(registry.url))
    output = ok(user_box.sh(f"curl -sf {registry.url}/demo && cat ~/{name}", "-p", profile))
    assert output.count(registry.url) == 2


def test_oversized_settings_are_refused_and_not_skipped(user_box, registry):
    mirror = f"<mirror><url>{registry.url}</url></mirror>"
    user_box.write(user_box.home / ".m2/settings.xml", mirror + " " * 300_000)
    done = user_box.sh("echo ran", "-p", "java")
    assert (done.returncode, done.stdout) == (125, "")
    assert "settings.xml" in done.stderr and "larger than" in done.stderr
    user_box.write(user_box.home / ".m2/settings.xml", mirror)
    assert ok(user_box.sh("echo ran", "-p", "java")) == "ran\n"
