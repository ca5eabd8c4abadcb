"""Imports point one way, so that each package can be read without those above it."""

import re

from support import system

SOURCE = system.REPOSITORY / "launcher/stockade"
LOWEST_FIRST = [
    "policy",
    "records",
    "workspace",
    "plan",
    "gateway",
    "runtime",
    "diagnose",
    "graph",
    "cli",
]


def test_no_package_imports_one_above_it():
    assert {path.parent.name for path in SOURCE.glob("*/__init__.py")} == set(LOWEST_FIRST)
    upward = [
        (str(path.relative_to(SOURCE)), used)
        for level, package in enumerate(LOWEST_FIRST)
        for path in (SOURCE / package).rglob("*.py")
        for used in re.findall(r"from stockade\.(\w+)", path.read_text())
        if used in LOWEST_FIRST[level + 1 :]
    ]
    assert upward == []
