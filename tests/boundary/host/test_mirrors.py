"""Real clients install from a mirror that wants a log-in, with the settings that work outside."""

import base64
import re
import shutil
import textwrap
from typing import NamedTuple

import pytest

from support import managers, mirror, system
from support.box import CANARY, ok
from support.managers import SLOW, install, on_path
from support.mirror import PAIR, POM, TOKEN
from support.network import Web


class Client(NamedTuple):
    profile: str
    programs: str
    home: dict
    script: str
    project: dict = {}  # noqa: RUF012
    env: dict = {}  # noqa: RUF012
    slow: bool = False


NETRC = {
    ".netrc": f"machine api.test login me password {TOKEN}\nmachine other.test password {CANARY}"
}
UV = "uv pip install -q --target lib demo && ls lib"
INDEX = '[[index]]\nname = "corp"\nurl = "URL/simple"\ndefault = true\n'
PACKAGE = {"package.json": '{"name": "app"}'}
NPMRC = "registry=URL/npm/\ncafile=AUTHORITY\nfetch-retries=0\nupdate-notifier=false\n//HOST/npm/:"
NODE = " >&2 && node node_modules/demo"
BERRY = "enableTelemetry: false\nnodeLinker: node-modules\nnpmRegistryServer: URL/npm\n"
POETRY = """
    [project]
    name = "app"
    version = "1"
    requires-python = ">=3.9"
    [tool.poetry]
    package-mode = false
    source = [{name = "corp", url = "URL/simple/"}]
"""
CRATE = {
    "Cargo.toml": '[package]\nname = "app"\nedition = "2021"\n[dependencies]\ndemo = "1"\n',
    "src/lib.rs": "",
}
CARGO = """
    [source.crates-io]
    replace-with = "corp"
    [registries.corp]
    index = "sparse+URL/cargo/"
    [registry]
    global-credential-providers = ["cargo:token"]
    [http]
    cainfo = "AUTHORITY"
"""
MAVEN = f"""<?xml version="1.0"?>
    <settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">
      <servers>
        <server><id>deploy</id><username>me</username><password>{CANARY}</password></server>
        <server><id>corp</id><username>me</username><password>${{env.MIRROR}}</password></server>
      </servers>
      <mirrors><mirror><id>corp</id><mirrorOf>*</mirrorOf><url>URL/maven</url></mirror></mirrors>
      <profiles><profile><id>sign</id>
        <properties><gpg.passphrase>{CANARY}</gpg.passphrase></properties>
      </profile></profiles>
    </settings>
"""
BUILD = """
    configurations { needed }
    dependencies { needed "test:demo:1@jar" }
    def files = configurations.needed
    tasks.register("fetch") { doLast { println files*.name } }
"""
GRADLE = "gradle -q --no-daemon fetch"
INIT = "allprojects { repositories { maven {\n url = 'URL/maven'\n %s } } }"
CLIENTS = {
    "uv, a password in the URL": Client(
        "python", "uv", {".config/uv/uv.toml": INDEX.replace("URL", "LOGIN")}, UV
    ),
    "uv, variables": Client(
        "python",
        "uv",
        {},
        UV,
        env={
            "UV_DEFAULT_INDEX": "corp=URL/simple",
            "UV_INDEX_CORP_USERNAME": "me",
            "UV_INDEX_CORP_PASSWORD": TOKEN,
            "UV_PUBLISH_TOKEN": CANARY,
        },
    ),
    "uv, netrc": Client("python", "uv", {".config/uv/uv.toml": INDEX, **NETRC}, UV, slow=True),
    "pip, netrc and cert": Client(
        "python",
        "",
        {".config/pip/pip.conf": "[global]\nindex-url = URL/simple\ncert = AUTHORITY\n", **NETRC},
        "python3 -m pip install -q --disable-pip-version-check --target lib demo && ls lib",
        env={"SSL_CERT_FILE": None},
        slow=True,
    ),
    "Poetry": Client(
        "python",
        "poetry",
        {
            ".config/pypoetry/config.toml": '[repositories.corp]\nurl = "URL/simple/"\n',
            ".config/pypoetry/auth.toml": f"""
                http-basic.corp = {{username = "me", password = "{TOKEN}"}}
                pypi-token.pypi = "{CANARY}"
                certificates.corp.cert = "AUTHORITY"
            """,
        },
        "poetry add -q demo && poetry run demo",
        {"pyproject.toml": POETRY},
        {"SSL_CERT_FILE": None},
        slow=True,
    ),
    "npm, a password and cafile": Client(
        "node",
        "node npm",
        {
            ".npmrc": f"{NPMRC}username=me\n"
            f"//HOST/npm/:_password={base64.b64encode(TOKEN.encode()).decode()}\n"
            f"//other.test/:_authToken={CANARY}\n"
        },
        f"npm install demo{NODE}",
        PACKAGE,
        {"SSL_CERT_FILE": None, "NODE_EXTRA_CA_CERTS": None},
    ),
    "pnpm": Client(
        "node", "node pnpm", {".npmrc": f"{NPMRC}_auth={PAIR}"}, f"pnpm add demo{NODE}", PACKAGE
    ),
    "Yarn 1": Client(
        "node",
        "node npm yarn",
        {
            ".yarnrc": 'registry "URL/npm/"\ndisable-self-update-check true\n',
            ".npmrc": f"cafile=AUTHORITY\nalways-auth=true\n//HOST/npm/:_authToken={TOKEN}\n",
        },
        f"yarn add demo{NODE}",
        PACKAGE,
    ),
    "Yarn 4": Client(
        "node",
        "node yarn=berry",
        {
            ".yarnrc.yml": f"{BERRY}npmRegistries:\n"
            f"  //HOST/npm: {{npmAlwaysAuth: true, npmAuthIdent: 'me:{TOKEN}'}}\n"
            f"  //other.test: {{npmAuthToken: {CANARY}}}\n"
        },
        f"yarn add demo{NODE}",
        PACKAGE,
        slow=True,
    ),
    "Bun": Client(
        "node",
        "node bun",
        {".bunfig.toml": '[install]\nregistry = {url = "URL/npm/", token = "$MIRROR"}\n'},
        f"bun add demo{NODE}",
        PACKAGE,
    ),
    "Bun, npm's settings": Client(
        "node",
        "node npm bun",
        {".npmrc": f"{NPMRC}_authToken={TOKEN}"},
        f"bun add demo{NODE}",
        PACKAGE,
        slow=True,
    ),
    "Go": Client(
        "go",
        "go",
        {
            ".config/go/env": "GOPROXY=URL/go\nGOSUMDB=off\n",
            ".netrc": f"machine HOST login me password {TOKEN}",
        },
        "go get example.test/demo@v1.0.0 && go list -m all",
        {"go.mod": "module app\ngo 1.22\n"},
    ),
    "Cargo": Client(
        "rust",
        "",
        {
            ".cargo/config.toml": CARGO,
            ".cargo/credentials.toml": f'registry.token = "{CANARY}"\n'
            f'registries.corp.token = "{TOKEN}"\n',
        },
        "cargo fetch -q && cat Cargo.lock",
        CRATE,
        {"SSL_CERT_FILE": None},
        slow=True,
    ),
    "Maven": Client(
        "java",
        "",
        {".m2/settings.xml": MAVEN},
        "mvn -q -B validate && ls ~/.m2/repository/test",
        {
            "pom.xml": POM.format(
                "<parent><groupId>test</groupId><artifactId>demo</artifactId><version>1</version>"
                "</parent><artifactId>app</artifactId>"
            )
        },
        slow=True,
    ),
    "Gradle, an init script": Client(
        "java",
        "gradle",
        {
            ".gradle/init.d/mirror.gradle": f"// was: {CANARY}\n"
            + INIT % f"credentials {{ username = who; password = '{TOKEN}' }}",
            ".gradle/gradle.properties": f"who=me\nsigning.password={CANARY}\n",
        },
        GRADLE,
        {"build.gradle": BUILD},
        slow=True,
    ),
}
LOOK = "; env; find ~ /run/stockade -type f -size -200k -not -path '*/bin/*' -exec cat {} +; true"


@pytest.fixture(scope="module")
def authority(network):
    (folder := network.folder / "company").mkdir(exist_ok=True)
    return mirror.authority(folder)


def set_up(box, client, server, authority):
    def filled(text):
        login = server.url.replace("//", f"//me:{TOKEN}@")
        names = {"LOGIN": login, "URL": server.url, "HOST": server.target, "AUTHORITY": authority}
        for name, value in names.items():
            text = text.replace(name, str(value))
        return textwrap.dedent(text)

    programs = (word.partition("=") for word in client.programs.split())
    install(box, **{name: other or name for name, _, other in programs})
    box.env |= {"MIRROR": TOKEN, "SSL_CERT_FILE": authority, "NODE_EXTRA_CA_CERTS": authority}
    box.env |= {name: value and filled(value) for name, value in client.env.items()}
    for name, text in client.home.items():
        box.write(box.home / name, filled(text), 0o600)
    for folder in (box.project, box.outside):
        for name, text in client.project.items():
            box.write(folder / name, filled(text))
    if client.profile == "rust":
        on_path(box, SLOW / "rust/bin")
    if client.profile == "java":
        store = box.base / "store"
        keytool = ("-noprompt", "-storetype", "JKS", "-storepass", "changeit", "-keystore", store)
        system.run(shutil.which("keytool"), "-importcert", "-file", authority, *keytool)
        box.env["JAVA_TOOL_OPTIONS"] = f"-Djavax.net.ssl.trustStore={store} -Duser.home={box.home}"
        box.env["SSL_CERT_FILE"] = box.env["NODE_EXTRA_CA_CERTS"] = None


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.slow] * client.slow) for n, client in CLIENTS.items()],
)
def test_an_install(user_box, serve, authority, name):
    box, client, server = user_box, CLIENTS[name], mirror.start(serve, authority.parent)
    set_up(box, client, server, authority)
    own = {"pnpm": "npm, pnpm", "Yarn 1": "npm, yarn", "Bun, npm's settings": "npm, bun"}
    only = own.get(name) or name.replace(",", "").split()[0].lower()
    flags = box.profile(f"network: {{registries: [{only}]}}")
    assert "demo" in managers.inside(box, client.script, *flags, "--fail-on-block")
    assert any(
        path.endswith((".whl", ".tgz", ".zip", "download", ".pom", ".jar"))
        for path in server.served
    )
    seen = box.sh(f"true{LOOK}", *flags, errors="replace").stdout
    assert server.target in seen
    assert CANARY not in seen and PAIR not in seen
    assert box.host("grep", "-rlF", "-e", CANARY, "-e", PAIR, box.state).stdout == ""
    if client.programs != "gradle":  # each of its starts takes ten seconds
        assert "demo" in managers.outside(box, client.script, cwd=box.outside)


def first(box, manager, script):
    return ok(box.sh(script, *box.profile(f"network: {{registries: [{manager}]}}")))


SCRIPTS = {
    "literals": f"credentials {{ username 'me'; password '{TOKEN}' }}",
    "a fallback": f'credentials {{ password = findProperty("absent") ?: "{TOKEN}" }}',
    "a local": f"def word = '{TOKEN}'\n credentials {{ password = word }}",
    "a property": "credentials { password = \"${findProperty('word')}\" }",
    "by its name": "name = 'corp'; credentials(PasswordCredentials)",
    "a variable": 'credentials { password = System.getenv("ORG_GRADLE_PROJECT_word") }',
    "any variable": 'credentials { password = System.getenv("MIRROR") }',
    "a header": f'credentials(HttpHeaderCredentials) {{ value = "{TOKEN}" }}',
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_password_of_gradles_reaches_its_own_repository_alone(user_box, serve, name):
    box, own, other = user_box, serve(Web), serve(Web, "other.test")
    repositories = f"maven {{ url '{other.url}' }}\nmaven {{ {SCRIPTS[name]}\n url '{own.url}' }}"
    box.write(
        box.home / ".gradle/init.gradle", f"allprojects {{ repositories {{ {repositories} }} }}"
    )
    box.write(box.home / ".gradle/init.d/scans.gradle", f"accessKey = '{CANARY}'")
    properties = f"word={TOKEN}\ncorpPassword={TOKEN}\nossrhPassword={CANARY}\n"
    box.write(box.home / ".gradle/gradle.properties", properties * (name != "a local"))
    box.env |= {"MIRROR": TOKEN, "ORG_GRADLE_PROJECT_word": TOKEN * (name == "a variable") or None}
    script = f"""
        find ~/.gradle -type f -exec cat {{}} +; env
        for url in {own.url} {other.url}; do curl -sH "Authorization: $STOCKADE_GRADLE_1" $url; done
    """
    output = first(box, "gradle", script)
    assert CANARY not in output and own.url in output
    sent = [server.seen[0][2]["Authorization"] for server in (own, other)]
    assert sent[0] == TOKEN and output.count(sent[1]) > 1


def test_a_token_for_a_projects_registry_needs_that_host_allowed(user_box, serve, authority):
    box, server = user_box, mirror.start(serve, authority.parent)
    install(box, "node", "npm")
    box.env["SSL_CERT_FILE"] = authority
    settings = f"registry={serve(Web, 'other.test').url}\n//{server.target}/:_authToken={TOKEN}\n"
    box.write(box.home / ".npmrc", settings)
    script = f"""
        token=$(sed -n 's/.*_authToken=//p' ~/.npmrc)
        url={server.url}/npm/demo
        curl -so /dev/null -w '%{{http_code}}' -H "Authorization: Bearer $token" $url
    """
    flags = box.profile("network: {registries: [npm]}")
    for host, status in (("*:*", "401"), (server.target, "200")):
        assert box.sh(script, *flags, "--allow-host", host).stdout == status


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_from_another_editor_and_broken_ones(user_box, serve, encoding):
    box, server = user_box, serve(Web)
    install(box, "uv")
    text = INDEX.replace("URL", server.url.replace("//", f"//me:{TOKEN}@")).replace("\n", "\r\n")
    settings = box.write(box.home / ".config/uv/uv.toml", text.encode(encoding))
    assert first(box, "uv", f"curl -s {server.url}") == "hello\n"
    settings.write_text(text + "[[")
    done = box.sh(f"curl -s {server.url}", *box.profile("network: {registries: [uv]}"))
    assert "uv.toml is not valid TOML" in done.stderr and "no rule allows it" in done.stdout
    assert TOKEN not in done.stderr


@pytest.mark.parametrize("password", [f"a,b|{TOKEN}", f"a/{TOKEN}"])
def test_a_password_that_is_not_encoded_stays_outside(user_box, serve, password):
    install(user_box, "uv")
    url = serve(Web).url.replace("//", f"//me:{password}@")
    user_box.write(user_box.home / ".config/uv/uv.toml", INDEX.replace("URL", url))
    assert CANARY not in first(user_box, "uv", f"true{LOOK}")
    assert user_box.host("grep", "-r", CANARY, user_box.state).stdout == ""


@pytest.mark.parametrize(
    ("program", "key"),
    [("yarn", "registry"), pytest.param("berry", "npmRegistryServer", marks=pytest.mark.slow)],
)
def test_yarns_own_default_is_allowed(user_box, program, key):
    install(user_box, "node", "npm", yarn=program)
    default = managers.outside(user_box, f"yarn config get {key}").strip()
    assert user_box.explain(default)["verdict"] == "denied"
    assert user_box.explain(default, "-p", "node")["verdict"] == "allowed"


def test_uvs_default_is_allowed(user_box):
    install(user_box, "uv")
    said = managers.outside(user_box, "python3 -m pip install --help", env={"COLUMNS": 999})
    default = re.search(r"--index-url .*\(default (\S+)\)", said)[1]
    flags = user_box.profile("network: {registries: [uv]}")
    assert user_box.explain(default)["verdict"] == "denied"
    assert user_box.explain(default, *flags)["verdict"] == "allowed"
