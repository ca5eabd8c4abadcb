"""Other tools' host patterns, in which `*` may stand in any label, as Stockade's host rules."""

import re
from fnmatch import fnmatchcase


def covering(pattern: str) -> str | None:
    """A rule's host that takes in all that a denial could mean. None if that is too wide."""
    host = re.sub(
        r"(?i)^([\w*.-]*[a-z*])/.*", r"\1", pattern
    )  # without a path, but not a range's end
    if "://" in host or not re.search(r"[^:]\*|^\*[\w-]", host):
        return host
    if numbers := re.fullmatch(r"((?:\d+\.){1,3})\*(?:\.\*)*", host):
        count = numbers[1].count(".")
        return f"{numbers[1]}{'.'.join('0' * (4 - count))}/{8 * count}"
    domain = host.rpartition("*")[2].partition(".")[2]
    return f"*.{domain}" if "." in domain else None


def matches(pattern: str, rule: str) -> bool:
    """Does a denial's pattern take in the host that a rule names?"""
    return fnmatchcase(rule.lower().partition(":")[0], pattern.lower().partition("/")[0])
