"""CI boots no guest, so a test that was renamed would be missed only by scripts/machines."""

import re

from machines.guests import GUESTS
from support import system


def test_the_guests_tests_exist():
    names = {name for guest in GUESTS for name in guest.tests}
    assert names
    for name in names:
        file, function = re.match(r"(.+)::(\w+)", name).groups()
        assert f"def {function}(" in (system.REPOSITORY / file).read_text(), name
