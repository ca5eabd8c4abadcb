"""The usual test run plays a few sequences. scripts/differential plays a few hundred."""

from contextlib import closing

import pytest

from differential import compare
from differential.scenes import SCENES, stage
from differential.sequences import sequence
from support import system
from support.box import USER, Box, ok


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        first = metafunc.config.option.seed
        seeds = range(first, first + 300) if metafunc.config.option.full else range(0, 14, 2)
        metafunc.parametrize("seed", seeds, ids=lambda seed: f"{sequence(seed)[0]}-{seed}")


@pytest.fixture(scope="module")
def theatre():
    """One box for all, so that each scene is built once."""
    with closing(Box(USER)) as box, system.tmpfs(box.base, USER, "500m"):
        box.base.chmod(0o755)
        yield box


@pytest.mark.parametrize("where", [compare.inside, compare.beside])
def test_a_sandbox_makes_no_difference(theatre, where, seed):
    if difference := where(theatre, *sequence(seed)):
        pytest.fail(difference, pytrace=False)


@pytest.mark.parametrize("scene", [name for name in SCENES if name.endswith(("fresh", "lfs"))])
def test_the_real_tools_work_without_a_sandbox(theatre, scene):
    """Otherwise both sides would fail alike."""
    stage(theatre, scene)
    ok(theatre.host("sh", "-ec", "\n".join(SCENES[scene].opening)))


def test_a_difference_is_noticed(theatre):
    assert "bare gave 0" in compare.inside(theatre, "settings", ['test -z "$STOCKADE_RUN"'])
    hidden = 'test -z "$STOCKADE_RUN" || git update-index --assume-unchanged notes'
    assert "here only: status .: h notes" in compare.inside(theatre, "settings", [hidden])
