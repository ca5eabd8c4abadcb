"""Stops `git apply` inside before it meets a file that it cannot replace.

It removes every file of a patch before it writes any, and gives up at the first failure, which
would lose the others. But first it reads each of them through its clean filter.
"""

import os
import re
from collections.abc import Iterable
from itertools import islice

_MAX_NAMES = 100
_APPLY = r"^[^|]*(\|-[cC]\|[^|]*|\|-[^|]*)*\|apply\|"  # its arguments, each ended by a bar
_FILTER = (
    f"if [ ! -w %f ] && tr '\\0' '|' </proc/$PPID/cmdline | grep -qE '{_APPLY}'; then "
    "echo stockade: %f is protected, so none of the patch was applied >&2; kill $PPID; fi; exec cat"
)
SETTINGS = (("filter.stockade.clean", _FILTER),)


def attributes(files: Iterable[str], folders: Iterable[str]) -> bytes:
    """Lines that give the filter to these files. It passes a writable namesake unchanged."""
    names = {*map(_pattern, files), *(b"**/%s/**" % _pattern(folder) for folder in folders)}
    return b"".join(b"%s filter=stockade\n" % name for name in islice(sorted(names), _MAX_NAMES))


def _pattern(path: str) -> bytes:
    return re.sub(rb"[^\w.-]", b"?", os.fsencode(os.path.basename(path)))
