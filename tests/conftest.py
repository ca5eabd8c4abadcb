"""Every test outside tests/unit runs in namespaces in which only the tests' hosts exist."""

import os
from contextlib import closing
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support import system, world  # noqa: E402
from support.box import USER, Box  # noqa: E402

UNIT = Path(__file__).with_name("unit")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run tests/stress at full size")
    parser.addoption("--seed", type=int, default=1, help="for the choices of tests/stress")
    parser.addoption("--bwrap", metavar="PATH", help="another bubblewrap to test with")


@pytest.fixture(scope="session", autouse=True)
def _namespaces(request):
    """Decided for the whole session: an xdist worker that mixes tiers enters them before any test
    has started a thread, and before any fixture has made a socket or a file."""
    if not all(item.path.is_relative_to(UNIT) for item in request.session.items):
        request.getfixturevalue("network")


@pytest.fixture(scope="session")
def network(request):
    if os.getuid() != 0:
        pytest.exit("the tests make namespaces and change users: run scripts/test", 1)
    with world.isolated() as network:
        if other := request.config.option.bwrap:
            system.run("mount", "--bind", other, "/usr/bin/bwrap")
        yield network


def _box(uid):
    with closing(Box(uid)) as box:
        yield box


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
