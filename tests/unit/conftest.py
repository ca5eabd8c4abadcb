import tempfile

import pytest
from hypothesis import HealthCheck, configuration, settings

from stockade.host import profiles
from stockade.policy import layers
from stockade.policy.model import Places
from stockade.state.folder import State

# The same examples in every run, and nothing written into the checkout.
settings.register_profile(
    "unit",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],  # it goes by the clock
)
settings.load_profile("unit")
_HYPOTHESIS_HOME = tempfile.TemporaryDirectory()
configuration.set_hypothesis_home_dir(_HYPOTHESIS_HOME.name)


@pytest.fixture
def places(tmp_path):
    for name in ("project", "home"):
        (tmp_path / name).mkdir()
    project = str(tmp_path / "project")
    return Places(project, project, str(tmp_path / "home"), str(tmp_path / "config"), project)


@pytest.fixture
def state(tmp_path):
    return State(str(tmp_path / "state"), print)


@pytest.fixture
def load(tmp_path, places, state):
    """The policy that a profile's text gives."""

    def from_text(text):
        path = tmp_path / "p.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return profiles.load(layers.Request([str(path)]), places, state)

    return from_text
