"""Real clients against real servers, with no set-up on the client's side."""

import glob
import os
import subprocess

import pytest

from support import clients
from support.box import ok
from support.network import FAR, WEBSOCKET_CLIENT, Web, WebSocketEcho, git_service


@pytest.mark.parametrize("inspect", ["auto", "all"])
@pytest.mark.parametrize("name", clients.CLIENTS)
def test_https_clients_trust_the_hosts_and_the_runs_authority(
    user_box, serve, network, name, inspect
):
    route, command = clients.CLIENTS[name]
    clients.install(user_box)
    allowed, other = serve(Web, tls=True), serve(Web, "other.test", tls=True)
    script = f"{command} {other.url}; {command} {allowed.url}"
    env = {"SSL_CERT_FILE": network.certificate}
    flags = user_box.profile(f"network: {{allow: {allowed.target}, inspect: {inspect}}}")
    assert ok(user_box.sh(script, *flags, env=env)) == "hello\n"
    assert len(user_box.events("request")) == (inspect == "all")
    assert other.connections == 0
    assert [e["route"] for e in user_box.events() if e["decision"] == "allow"] == [route]


@pytest.mark.parametrize("inspect", ["auto", "all"])
def test_a_websocket(box, serve, network, inspect):
    clients.install(box)
    box.write("client.js", WEBSOCKET_CLIENT)
    plain, secure = serve(WebSocketEcho), serve(WebSocketEcho, tls=True)
    urls = f"ws://{plain.target} wss://{secure.target}"
    script = f"for url in {urls}; do node --experimental-websocket client.js $url a b; done"
    flags = box.profile(
        f"network: {{allow: [{urls.replace(' ', ', ')}], ca: {network.certificate}, "
        f"inspect: {inspect}}}"
    )
    assert ok(box.sh(script, *flags)) == "A\nB\n" * 2


def test_http2(box, network):
    folder = box.outside
    config = f"""
        daemon off; pid {folder}/pid; error_log {folder}/log; events {{}}
        http {{ access_log off; server {{
            listen 8443 ssl http2; listen 8080 http2; return 200 "$server_protocol\\n";
            ssl_certificate {network.certificate}; ssl_certificate_key {network.key};
        }} }}
    """
    flags = box.profile(
        f"network: {{allow: [api.test:8443, api.test:8080], ca: {network.certificate}}}"
    )
    script = """
        curl -s https://api.test:8443; curl -s --noproxy '*' https://api.test:8443
        curl -s --noproxy '*' --http2-prior-knowledge http://api.test:8080
    """
    with network.daemon(["/usr/sbin/nginx", "-c", box.write(folder / "conf", config)], 8443):
        assert ok(box.sh(script, *flags)) == "HTTP/2.0\n" * 3


def repository(box):
    box.git("init", "-q", box.outside / "app.git")
    box.git("-C", box.outside / "app.git", "commit", "-qm", "first", "--allow-empty")
    return box.outside / "app.git"


def test_git_over_https(box, serve, network):
    repository(box)
    server = serve(git_service(box.outside), tls=True)
    script = f"git clone -q {server.url}/app.git && git -C app log --format=%s"
    env = {"GIT_SSL_CAINFO": network.certificate}
    assert ok(box.sh(script, "--allow-host", server.target, env=env)) == "first\n"


def test_git_over_ssh(box, network, root_box):
    remote, key = repository(root_box), box.project / "key"
    ok(box.run("ssh-keygen", "-qN", "", "-t", "ed25519", "-f", key))
    ok(root_box.host("ssh-keygen", "-qN", "", "-t", "ed25519", "-f", "host"))
    os.makedirs("/run/sshd", exist_ok=True)
    settings = (f"AuthorizedKeysFile={key}.pub", "StrictModes=no", "PidFile=none", "UsePAM=yes")
    sshd = ["/usr/sbin/sshd", "-D", "-f", "/dev/null", "-h", root_box.project / "host"]
    sshd += ["-p", "2222", "-p", "2223", "-p", "22", *(f"-o{each}" for each in settings)]
    script = f"""
        export GIT_SSH_COMMAND='ssh -i key -o StrictHostKeyChecking=accept-new'
        for port in 2223 22 2222; do git ls-remote ssh://root@api.test:$port{remote} main; done
    """
    with network.daemon(sshd, 2222):
        done = box.sh(script, "--allow-host", "api.test:2222")
    assert ok(done).count("refs/heads/main") == 1
    assert "--allow-host api.test:22\n" in done.stderr
    decisions = {e["port"]: e["decision"] for e in box.events()}
    assert decisions == {2223: "deny", 22: "deny", 2222: "allow"}


def test_ssh_reads_drop_ins_that_root_owns(box, root_box):
    folder = root_box.write(root_box.outside / "site.conf", "Port 2200\n").parent
    setup = f"mount --bind {folder} /etc/ssh/ssh_config.d"
    assert "port 2200\n" in ok(box.under_mounts(setup, "run", "ssh", "-G", "git.test"))


def test_psql(user_box, root_box, network):
    programs, data = max(glob.glob("/usr/lib/postgresql/*/bin")), user_box.outside / "data"
    nobody = {"user": 65534, "group": 65534}  # initdb wants an account
    os.chown(user_box.mkdir(data), 65534, 65534)
    ok(root_box.host(f"{programs}/initdb", "-NA", "trust", "-U", "app", data, **nobody))
    (data / "pg_hba.conf").write_text("hostssl all all all trust\n")
    os.chown(user_box.write(data / "server.key", network.key.read_bytes(), 0o600), 65534, 65534)
    server = [f"{programs}/postgres", "-D", data, "-h", FAR["api.test"], "-k", "", "-l"]
    server += ["-c", f"ssl_cert_file={network.certificate}"]
    query = "psql -U app -d postgres -Atc 'select 6 * 7' -h"
    script = f"until {query} api.test; do sleep 0.1; done; {query} {FAR['api.test']}"
    flags = ("--allow-host", "api.test:5432", "--allow-host", f"{FAR['api.test']}:5432")
    with network.daemon(server, 5432, stderr=subprocess.DEVNULL, **nobody):
        for box in (user_box, root_box):
            assert ok(box.sh(script, *flags, "--timeout", "30")) == "42\n42\n"
        assert user_box.sh(f"{query} api.test").returncode != 0


def test_chromium_loads_a_dev_server_inside(box, serve):
    class Script(Web):
        def respond(self):
            self.reply(b"document.write('from ' + location.port)", "text/javascript")

    allowed, other = serve(Script), serve(Script, "other.test")
    box.write("index.html", f"<script src={other.url}></script><script src={allowed.url}></script>")
    script = """
        python3 -m http.server -b 127.0.0.1 3000 2>/dev/null >&2 &
        until curl -so /dev/null localhost:3000; do sleep 0.05; done
        chromium-headless-shell --no-sandbox --dump-dom http://localhost:3000
    """
    page = ok(box.sh(script, "-p", "browser", "--allow-host", allowed.target))
    assert page.count("from 3000") == 1
    assert other.connections == 0
