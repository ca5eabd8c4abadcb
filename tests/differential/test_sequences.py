"""The usual test run plays a few sequences. scripts/differential plays a few hundred."""

import zlib
from contextlib import closing

import pytest

from differential import compare
from differential.scenes import SCENES, stage
from differential.sequences import sequence, users_edits
from support import system
from support.box import USER, Box, ok


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        option = metafunc.config.option
        first = option.seed
        seeds = range(first, first + option.seeds) if option.full else range(0, 14, 3)
        metafunc.parametrize("seed", seeds, ids=lambda seed: f"{sequence(seed)[0]}-{seed}")


@pytest.fixture(scope="module")
def theatre():
    """One box for all, so that each scene is built once."""
    with closing(Box(USER)) as box, system.tmpfs(box.base, USER, "500m"):
        box.base.chmod(0o755)
        yield box


@pytest.mark.parametrize("where", [compare.inside, compare.protecting, compare.beside])
def test_a_sandbox_makes_no_difference(theatre, where, seed):
    scene, commands = sequence(seed)
    row = None
    while True:  # a quarantine takes a moment, so it may show a step earlier the next time
        try:
            difference = where(theatre, scene, commands or ["true"])
            break
        except compare.KnownDifferenceError as known:
            commands, row = commands[: known.number], str(known)
    if difference:
        pytest.fail(difference, pytrace=False)
    if row:
        pytest.xfail(f"alike up to a known difference: {row}")


def layer(seed):
    """Seeds take the scenes in turn, so their parity would give each scene one kind only."""
    return ("overlay", "copy")[zlib.crc32(b"%d" % seed) % 2]


def test_a_review_and_its_apply_make_no_difference(theatre, seed):
    if difference := compare.inside(theatre, *sequence(seed), layer(seed)):
        pytest.fail(f"On the {layer(seed)}:\n{difference}", pytrace=False)


def test_applying_a_review_loses_no_line_of_the_users(theatre, seed):
    if loss := compare.meanwhile(theatre, *sequence(seed), layer(seed), users_edits(seed)):
        pytest.fail(loss, pytrace=False)


@pytest.mark.parametrize("scene", [name for name in SCENES if name.endswith(("fresh", "lfs"))])
def test_the_real_tools_work_without_a_sandbox(theatre, scene):
    """Otherwise both sides would fail alike."""
    stage(theatre, scene)
    ok(theatre.host("sh", "-ec", "\n".join(SCENES[scene].opening)))


def test_a_difference_is_noticed(theatre):
    assert "bare gave 0" in compare.inside(theatre, "settings", ['test -z "$STOCKADE_RUN"'])
    hidden = 'test -z "$STOCKADE_RUN" || git update-index --assume-unchanged notes'
    assert "here only: status .: h notes" in compare.inside(theatre, "settings", [hidden])
