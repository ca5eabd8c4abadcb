"""The usual test run takes a small, seeded share of each load. scripts/stress takes all of it."""

import random
import shutil
from pathlib import Path

import pytest

from support import world


@pytest.fixture
def size(request):
    return lambda quick, full: full if request.config.option.full else quick


@pytest.fixture
def choose(request):
    return random.Random(f"{request.config.option.seed} {request.node.name}")


@pytest.fixture
def nginx(network):
    with world.nginx(network, 80), world.nginx(network, 443):
        yield


@pytest.fixture
def loaded(user_box):
    """A box whose scripts can `import load`."""
    shutil.copy(Path(__file__).with_name("load.py"), user_box.project)
    return user_box
