"""Every test outside tests/unit runs in namespaces in which only the tests' hosts exist."""

import os
import signal
import zlib
from contextlib import closing, nullcontext
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support import system, tiers, world  # noqa: E402
from support.box import USER, Box  # noqa: E402
from support.reviews import use_layer  # noqa: E402

UNIT = Path(__file__).with_name("unit")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run tests/stress at full size")
    parser.addoption("--seed", type=int, default=1, help="for the choices of tests/stress")
    parser.addoption("--thorough", action="store_true", help="add slow tests, and all as root")
    parser.addoption("--seeds", type=int, default=300, help="how many sequences --full plays")
    parser.addoption("--patience", type=int, default=1, help="stretch each wait so many times")
    parser.addoption("--isolation", choices=("gvisor", "vm"), help="run every sandbox in that")
    parser.addoption("--bwrap", metavar="PATH", help="another bubblewrap to test with")


def pytest_configure(config):
    system.PATIENCE, tiers.KIND = config.option.patience, config.option.isolation


def pytest_collection_modifyitems(config, items):
    """With the slow tests, and every `box` test again as root, CI would run past its time."""

    def is_left_out(item):
        if item.get_closest_marker("slow") or item.path.parent.name == "stress":
            return True
        as_root = getattr(item, "callspec", None) and item.callspec.params.get("box") == 0
        return as_root and "root" not in item.originalname and zlib.crc32(item.name.encode()) % 6

    if not (config.option.thorough or config.option.full):
        config.hook.pytest_deselected(items=list(filter(is_left_out, items)))
        items[:] = [item for item in items if not is_left_out(item)]


@pytest.fixture(scope="session", autouse=True)
def _namespaces(request):
    """Decided for the whole session: an xdist worker that mixes tiers enters them before any test
    has started a thread, and before any fixture has made a socket or a file."""
    if not all(item.path.is_relative_to(UNIT) for item in request.session.items):
        request.getfixturevalue("network")


@pytest.fixture(autouse=True)
def _deadline(request):
    """A test that waits for a line which never comes must not hold up all the others."""
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test hangs"))
    signal.alarm(0 if request.config.option.full else 240 * system.PATIENCE)
    yield
    signal.alarm(0)


@pytest.fixture(scope="session")
def network(request):
    if os.getuid() != 0:
        pytest.exit("the tests make namespaces and change users: run scripts/test", 1)
    with world.isolated() as network:
        if other := request.config.option.bwrap:
            system.run("mount", "--bind", other, "/usr/bin/bwrap")
        if kind := request.config.option.isolation:
            tiers.make_default(kind)
        yield network


def _box(uid):
    with (
        closing(Box(uid)) as box,
        tiers.shared_boot(box) if tiers.KIND == "vm" else nullcontext(),
    ):
        yield box


@pytest.fixture(params=[USER, 0], ids=["user", "root"])
def box(request):
    yield from _box(request.param)


def _with_layer(request):
    box = request.getfixturevalue("user_box" if "user_box" in request.fixturenames else "box")
    return use_layer(box, request.param)


@pytest.fixture(params=["overlay", "copy"])
def kind(request):
    """The layer that the test's reviews get."""
    return _with_layer(request)


@pytest.fixture(params=["direct", "overlay", "copy"])
def each_mode(request):
    """The options of a plain run, and of a review on each kind of layer."""
    return ("--review",) if request.param != "direct" and _with_layer(request) else ()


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


@pytest.fixture
def manage(tmp_path):
    """Installs a managed policy, in the tests' own mounts."""
    layer = tmp_path / "etc"
    (layer / "stockade").mkdir(parents=True)
    for name in ("hosts", "resolv.conf"):
        (layer / name).write_text(system.run("cat", f"/etc/{name}"))
    (policy := layer / "stockade/policy.yaml").touch()
    system.run("mount", "-t", "overlay", "-o", f"lowerdir={layer}:/etc", "test", "/etc")
    yield policy
    system.run("umount", "--lazy", "/etc")
