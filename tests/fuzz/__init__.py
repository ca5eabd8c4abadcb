"""Fuzz targets. Each takes any bytes, asserts what must hold, and says whether they were read."""

import random
import zlib
from collections.abc import Callable
from importlib import import_module
from itertools import pairwise
from typing import NamedTuple

_MODULES = (
    *("protocols", "inspection", "repositories", "remotes"),
    *("profiles", "graphs", "reports", "leftovers"),
)
_TARGETS = {}


class Target(NamedTuple):
    check: Callable[[bytes], object]
    seeds: tuple[bytes, ...]  # each is input that the parser accepts


def target(*seeds):
    def register(check):
        _TARGETS[check.__name__] = Target(check, seeds)
        return check

    return register


def targets():
    for name in _MODULES:
        import_module(f"fuzz.{name}")
    return _TARGETS


def cut(data):
    """In up to nine pieces, at places that depend on the data alone, so a failure repeats."""
    choose = random.Random(zlib.crc32(data))
    places = sorted({0, len(data), *(choose.randint(0, len(data)) for _ in range(8))})
    return [data[start:end] for start, end in pairwise(places)]


def attempt(parse, *arguments, refusal=ValueError, **options):
    """None for a refusal. Any other exception is a finding."""
    try:
        return parse(*arguments, **options)
    except refusal:
        return None
