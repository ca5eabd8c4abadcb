import pytest


@pytest.fixture
def box(root_box, monkeypatch):
    """The API runs in the test's own process, which is root's."""
    for name in ("XDG_STATE_HOME", "XDG_CONFIG_HOME", "PYTHONPATH", "LD_LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)
    for name, value in root_box.env.items():
        monkeypatch.setenv(name, value)
    return root_box
