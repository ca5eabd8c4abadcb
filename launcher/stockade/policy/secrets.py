"""Where the built-in secrets lie for this user."""

import os
import pwd
from contextlib import suppress

from stockade.fs.paths import within
from stockade.policy.model import Kind, PathRule, Places, Policy


def named(policy: Policy, places: Places) -> list[PathRule]:
    """Those that are no patterns. They hold for the account's home too, if HOME is elsewhere."""
    home = places.home
    # A variable such as DOCKER_CONFIG may name a folder that is not the tool's alone.
    shared = {places.workspace, home, "/", *(r.base for r in policy.paths if r.kind is Kind.SYSTEM)}
    rules = [rule for rule in policy.paths if rule.kind is Kind.SECRET and not rule.pattern]
    rules = [rule for rule in rules if rule.base not in shared or _is_usual(rule, home)]
    with suppress(KeyError):  # a user with no account has no other home
        if (account := pwd.getpwuid(os.getuid()).pw_dir) != home:
            below = [rule for rule in rules if within(rule.base, home)]
            rules += [r._replace(base=account + r.base.removeprefix(home)) for r in below]
    return rules


def _is_usual(rule: PathRule, home: str) -> bool:
    """A secret's own folder, such as ~/.ssh, does not become a workspace by starting there."""
    return rule.base.startswith((f"{home}/.", f"{home}/snap/"))
