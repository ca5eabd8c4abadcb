"""What a client believes outside it believes inside, with inspection and without."""

import shutil
from pathlib import Path

import pytest

from support import clients, mirror, system
from support.box import CANARY, ok
from support.network import Web

BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
REQUESTS = (
    "import sys; from pip._vendor import requests; print(requests.get(sys.argv[1]).text, end='')"
)
NODE, CURL = clients.CLIENTS["node"][1], clients.CLIENTS["curl"][1]
BOTH = pytest.mark.parametrize("inspect", ["auto", "all"])


@pytest.fixture
def company(user_box, serve):
    authority = mirror.authority(user_box.outside)
    clients.install(user_box)
    return authority, mirror.secure(serve(Web), user_box.outside)


def allowing(box, server, inspect):
    return box.profile(f"network: {{allow: {server.target}, inspect: {inspect}}}")


@BOTH
@pytest.mark.parametrize(
    ("variable", "file", "command"),
    [
        ("NODE_EXTRA_CA_CERTS", "own", NODE),
        ("NODE_EXTRA_CA_CERTS", BUNDLE, NODE),
        ("REQUESTS_CA_BUNDLE", BUNDLE, f'python3 -c "{REQUESTS}"'),
    ],
    ids=["node, a file", "node, the bundle", "requests"],
)
def test_a_variable_names_what_the_system_has_too(
    user_box, company, variable, file, command, inspect
):
    box, (authority, server) = user_box, company
    bundle = box.write(box.outside / "bundle", Path(BUNDLE).read_bytes() + authority.read_bytes())
    # Debian's pip has no list of its own, so the test would pass without the variable.
    script = f'test -r "${variable}" && {command} {server.url}'
    arguments = ("run", *allowing(box, server, inspect), "-c", script)
    env = {variable: authority if file == "own" else file}
    assert ok(box.under_mounts(f"mount --bind {bundle} {BUNDLE}", *arguments, env=env)) == "hello\n"


# Where each keeps the bundle, and the links to it.
DISTRIBUTIONS = {
    "Fedora": ("/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",),
    "RHEL": (
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
        "/etc/pki/tls/certs/ca-bundle.crt",
    ),
    "openSUSE": ("/var/lib/ca-certificates/ca-bundle.pem", "/etc/ssl/ca-bundle.pem"),
    "Arch": ("/etc/ca-certificates/extracted/tls-ca-bundle.pem", "/etc/ssl/cert.pem", BUNDLE),
    "Alpine": (BUNDLE, "/etc/ssl/cert.pem"),
}


@BOTH
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n != "RHEL")) for n in DISTRIBUTIONS]
)
def test_a_distributions_bundle(user_box, company, name, inspect):
    box, (authority, server) = user_box, company
    bundle, *links = DISTRIBUTIONS[name]
    layers = box.mkdir(box.outside / "layers")
    setup = [f"mount -t tmpfs none {layers}", f"mkdir {layers}/upper {layers}/work"]
    options = f"lowerdir=/etc,upperdir={layers}/upper,workdir={layers}/work"
    setup += (
        f"cp /etc/hosts /etc/resolv.conf {layers}/upper",
        f"mount -t overlay -o {options} o /etc",
    )
    setup += ("mount -t tmpfs -o mode=755 none /var/lib", "rm -rf /etc/ssl/certs /etc/pki")
    setup += (f"mkdir -p {Path(path).parent}" for path in (bundle, *links))
    setup += (f"cp {authority} {bundle}", *(f"ln -sf {bundle} {link}" for link in links))
    script = "; ".join(f"{CURL} --cacert {path} {server.url}" for path in (bundle, *links))
    done = box.under_mounts("; ".join(setup), "run", *allowing(box, server, inspect), "-c", script)
    assert ok(done) == "hello\n" * (1 + len(links))


@pytest.mark.parametrize("kind", ["JKS", "PKCS12"])
def test_javas_own_store(user_box, company, kind):
    box, (authority, server), store = user_box, company, user_box.outside / "store"
    keytool = ("-noprompt", "-storetype", kind, "-storepass", "sesame", "-keystore", store)
    system.run(shutil.which("keytool"), "-importcert", "-file", authority, *keytool)
    options = f"-Djavax.net.ssl.trustStore={store} -Djavax.net.ssl.trustStorePassword=sesame"
    script, flags = f"{CURL} {server.url}", allowing(box, server, "all")
    assert box.sh(script, *flags).returncode
    assert ok(box.sh(script, *flags, env={"MAVEN_OPTS": options})) == "hello\n"


def test_a_variable_brings_no_key_and_no_authority_of_the_sandboxs(user_box, company):
    box, (authority, server) = user_box, company
    key = f"-----BEGIN PRIVATE KEY-----\n{CANARY}\n-----END PRIVATE KEY-----\n".encode()
    script = f"grep -rh {CANARY} /run/stockade /etc/ssl/certs/; {CURL} {server.url}"
    flags = allowing(box, server, "all")
    own = box.write(box.outside / "both.pem", authority.read_bytes() + key)
    assert ok(box.sh(script, *flags, env={"SSL_CERT_FILE": own})) == "hello\n"
    done = box.sh(script, *flags, env={"SSL_CERT_FILE": box.write("ca.pem", own.read_bytes())})
    assert "a sandbox could write" in done.stderr and len(server.seen) == 1
