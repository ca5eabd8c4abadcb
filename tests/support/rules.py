"""Profiles for the tests of inspection, written as data."""

import json


def profile(box, network, *, allow=(), keys=None, **others):
    """Options for a profile that trusts the test hosts' authority. `keys` go under `network`."""
    keys = {"allow": list(allow), "ca": str(network.certificate), **(keys or {})}
    return box.profile(json.dumps({"network": keys, **others}, default=str))
