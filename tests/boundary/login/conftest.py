import pytest

from support import logins, vendors


@pytest.fixture
def vendor(request, network):
    box = request.getfixturevalue("box" if "box" in request.fixturenames else "user_box")
    with vendors.standing_in(network) as vendor:
        logins.prepare(box, vendor)
        yield vendor
