"""Every test runs in namespaces of its own, in which only the tests' hosts exist."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support import system  # noqa: E402
from support.box import USER, Box  # noqa: E402
from support.network import Network  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def network():
    if os.getuid() != 0:
        pytest.exit("the tests make namespaces and change users: run scripts/test", 1)
    os.umask(0o022)  # what the tests make as root, the ordinary user must be able to read
    scratch = Path(tempfile.mkdtemp(prefix="stockade-tests-", dir="/var/tmp"))
    scratch.chmod(0o755)
    system.isolate()
    # Not under /tmp or /var/tmp, where a sandbox has folders of its own.
    system.run("mount", "--bind", scratch, "/srv")
    yield Network(Path("/srv"))
    shutil.rmtree(scratch)


def _box(uid):
    box = Box(Path(tempfile.mkdtemp(dir="/srv")), uid)
    yield box
    box.close()


@pytest.fixture(params=[USER, 0], ids=["user", "root"])
def box(request):
    yield from _box(request.param)


@pytest.fixture
def user_box():
    yield from _box(USER)


@pytest.fixture
def root_box():
    yield from _box(0)


@pytest.fixture
def serve(network):
    """Starts servers on the test hosts, and stops them after the test."""
    servers = []

    def start(handler, host="api.test", port=0, **options):
        servers.append(network.serve(handler, host, port, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()
