"""Finds the user's AWS keys by botocore's own chain, and prints them as JSON.

It is a program, which a credential's reader starts in `/`. So the chain's imports, its requests and
a `credential_process` all stay out of the gateway.
"""

import json
import os
import shlex
import sys

from stockade.errors import StockadeError
from stockade.host.untrusted import Untrusted
from stockade.typed import Any

_FILES = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}


def _refuse_planted(path: str, untrusted: Untrusted) -> None:
    if untrusted.reaches(path):
        raise StockadeError(f"{path} lies where a sandbox can write, or once could")


def _find(profile: str, folder: str, untrusted: Untrusted) -> dict[str, Any]:
    from botocore.session import Session

    for name, usual in _FILES.items():  # either can name a program to run
        path = os.path.expanduser(os.path.expandvars(os.environ.get(name, usual)))
        if os.path.lexists(path := os.path.join(folder, path)):
            _refuse_planted(path, untrusted)
        else:
            path = os.devnull  # or a sandbox could make it between this look and botocore's
        os.environ[name] = path
    session = Session(profile=profile or None)
    profiles = dict(session.full_config["profiles"])
    name = session.get_config_variable("profile") or "default"
    while settings := profiles.pop(name, None):
        for word in shlex.split(settings.get("credential_process", "")):
            _refuse_planted(os.path.join("/", word), untrusted)
        name = settings.get("source_profile")
    if not (found := session.get_credentials()):
        return {"fault": "botocore finds no AWS keys", "failed": False}
    keys, expiry = found.get_frozen_credentials(), getattr(found, "_expiry_time", None)
    return {
        "id": keys.access_key,
        "secret": keys.secret_key,
        "token": keys.token or "",
        "expires": expiry and expiry.timestamp(),
        "region": os.environ.get("AWS_REGION") or session.get_config_variable("region") or "",
    }


def main(profile: str, folder: str, *places: str) -> None:
    try:
        answer = _find(profile, folder, Untrusted(places))
    except Exception as error:
        # The words of other errors can quote a file of keys, or what a program printed.
        kind = type(error).__name__
        plain = isinstance(error, StockadeError) or kind == "ProfileNotFound" or "SSO" in kind
        answer = {"fault": str(error) if plain else f"botocore raised {kind}", "failed": True}
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    main(*json.load(sys.stdin))
