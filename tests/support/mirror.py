"""A company's mirror of every kind of registry, under its own authority, that wants a log-in."""

import base64
import hashlib
import json
import ssl

from support import packages, system
from support.box import CANARY
from support.network import HOSTS, Web

TOKEN = f"{CANARY}-mirror"
PAIR = base64.b64encode(f"me:{TOKEN}".encode()).decode()
POM = "<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId>{}</project>"


def authority(folder):
    """Makes ca.pem, and a certificate for the test hosts that it has signed."""
    new = ("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256")
    system.run(
        *(*new, "-nodes", "-subj", "/CN=company", "-addext", "keyUsage=critical,keyCertSign"),
        *("-keyout", "ca.key", "-out", "ca.pem"),
        cwd=folder,
    )
    system.run(
        *(*new, "-nodes", "-subj", "/CN=mirror", "-CA", "ca.pem", "-CAkey", "ca.key"),
        *("-addext", "subjectAltName=" + ",".join(f"DNS:{name}" for name in HOSTS)),
        *("-addext", "basicConstraints=CA:FALSE", "-keyout", "site.key", "-out", "site.pem"),
        cwd=folder,
    )
    return folder / "ca.pem"


def _files(url):
    wheel, tarball = packages.wheel("demo"), packages.tarball("demo")
    manifest = '[package]\nname = "demo"\nversion = "1.0.0"\nedition = "2021"\n'
    crate = packages.tarred({"demo-1.0.0/Cargo.toml": manifest, "demo-1.0.0/src/lib.rs": ""})
    module = "module example.test/demo\n"
    link = f"demo-1-py3-none-any.whl#sha256={hashlib.sha256(wheel).hexdigest()}"
    dist = {
        "tarball": f"{url}/npm/demo/-/demo-1.0.0.tgz",
        "shasum": hashlib.sha1(tarball).hexdigest(),
    }
    version = {"name": "demo", "version": "1.0.0", "dist": dist, "bin": {"demo": "index.js"}}
    page = {"name": "demo", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    page["time"] = {"1.0.0": "2020-01-01T00:00:00.000Z"}
    entry = {"name": "demo", "vers": "1.0.0", "deps": [], "features": {}, "yanked": False}
    pom = POM.format("<artifactId>demo</artifactId><version>1</version><packaging>pom</packaging>")
    return {
        "/simple/demo/": f'<a href="{link}">demo-1-py3-none-any.whl</a>',
        "/simple/demo/demo-1-py3-none-any.whl": wheel,
        "/npm/demo": json.dumps(page),
        "/npm/demo/-/demo-1.0.0.tgz": tarball,
        "/cargo/config.json": json.dumps({"dl": f"{url}/crates", "auth-required": True}),
        "/cargo/de/mo/demo": json.dumps(entry | {"cksum": hashlib.sha256(crate).hexdigest()}),
        "/crates/demo/1.0.0/download": crate,
        "/go/example.test/demo/@v/list": "v1.0.0\n",
        "/go/example.test/demo/@v/v1.0.0.info": '{"Version": "v1.0.0"}',
        "/go/example.test/demo/@v/v1.0.0.mod": module,
        "/go/example.test/demo/@v/v1.0.0.zip": packages.zipped(
            {
                "example.test/demo@v1.0.0/go.mod": module,
                "example.test/demo@v1.0.0/a.go": "package a",
            }
        ),
        "/maven/test/demo/1/demo-1.pom": pom,
        "/maven/test/demo/1/demo-1.pom.sha1": hashlib.sha1(pom.encode()).hexdigest(),
        "/maven/test/demo/1/demo-1.jar": packages.zipped({"demo.txt": "demo"}),
    }


class _Mirror(Web):
    def respond(self):
        if self.headers["Authorization"] not in (f"Basic {PAIR}", f"Bearer {TOKEN}", TOKEN):
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="mirror"')
            self.send_header("Content-Length", "0")
            self.end_headers()
        elif self.command == "POST":
            self.reply(b"{}", "application/json")
        elif (body := self.server.files.get(self.path)) is None:
            self.reply(b"", status=404)
        else:
            self.server.served.append(self.path)
            kind = "text/html" if self.path.endswith("/") else "application/octet-stream"
            kind = "application/json" if self.path == "/npm/demo" else kind
            self.reply(body if isinstance(body, bytes) else body.encode(), kind)


def secure(server, folder):
    """Have a server that has no client yet speak TLS, under the authority in the folder."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "site.pem", folder / "site.key")
    accept = server.get_request

    def get_request():
        client, address = accept()
        return context.wrap_socket(client, True, do_handshake_on_connect=False), address

    server.get_request, server.url = get_request, f"https://{server.target}"
    return server


def start(serve, folder):
    server = secure(serve(_Mirror), folder)
    server.files, server.served = _files(server.url), []
    return server
