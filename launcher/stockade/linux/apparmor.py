"""What AppArmor's loaded policy does to bubblewrap."""

import glob
from contextlib import suppress

# The distributions' bwrap-userns-restrict puts all that bubblewrap starts under this profile.
_MODE = "/sys/kernel/security/apparmor/policy/profiles/unpriv_bwrap.*/mode"


def prevents_nesting(bwrap: str | None) -> bool:
    """Only to explain a failure, so a policy that cannot be read counts as none."""
    for path in glob.glob(_MODE):
        with suppress(OSError), open(path) as file:
            return bwrap == "/usr/bin/bwrap" and file.read().strip() == "enforce"
    return False
