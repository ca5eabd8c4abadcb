"""The namespaces that tests, the benchmark and the stress run work in."""

import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support import system
from support.network import Network

_PROGRAMS = Path("/usr/local/lib/stockade-tests/bin")  # scripts/programs fills it, where needed
_NGINX = """
daemon off; pid {folder}/{port}.pid; error_log {folder}/{port}.log;
worker_rlimit_nofile 8192; events {{ worker_connections 4096; }}
http {{
    access_log off; sendfile on; keepalive_requests 1000000;
    server {{
        listen {port} {tls} backlog=4096; root {folder};
        ssl_certificate {certificate}; ssl_certificate_key {key};
    }}
}}
"""


@contextmanager
def isolated():
    """Moves this process to where only the tests' hosts exist, with scratch space at /srv."""
    os.umask(0o022)  # what is made as root, the ordinary user must be able to read
    scratch = Path(tempfile.mkdtemp(prefix="stockade-tests-", dir="/var/tmp"))
    scratch.chmod(0o755)
    system.isolate()
    # Not under /tmp or /var/tmp, where a sandbox has folders of its own.
    system.run("mount", "--bind", scratch, "/srv")
    if _PROGRAMS.exists():
        system.run(
            "mount", "-t", "overlay", "-o", f"lowerdir={_PROGRAMS}:/usr/bin", "x", "/usr/bin"
        )
    try:
        yield Network(Path("/srv"))
    finally:
        # The watcher of a launcher that the last test killed may still be at its last sweep.
        system.until(lambda: shutil.rmtree(scratch, ignore_errors=True) or not scratch.exists())


def nginx(network, port, http2=False):
    """Serves the scratch folder at api.test, with TLS on port 443."""
    config = network.folder / f"nginx-{port}.conf"
    tls = "ssl" * (port == 443) + " http2" * http2
    config.write_text(_NGINX.format(port=port, tls=tls, **vars(network)))
    (network.folder / "empty").touch()
    return network.daemon(["/usr/sbin/nginx", "-c", config], port)
