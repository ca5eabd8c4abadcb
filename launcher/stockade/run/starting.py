"""What the log says of a run as it starts: who ran what, where, and under which rules."""

import os
import pwd

from stockade.policy import digest
from stockade.policy.model import Policy
from stockade.state import events
from stockade.version import __version__


def event(program: str, workspace: str, policy: Policy | None) -> events.Start:
    """A graph has no one policy."""
    try:
        user = pwd.getpwuid(os.getuid()).pw_name  # not $USER, which anyone can set
    except KeyError:
        user = str(os.getuid())
    digests = (digest.of(policy), policy.managed.digest) if policy else (None, None)
    return events.Start(program, workspace, user, os.uname().nodename, __version__, *digests)
