"""Stops `git apply` inside before it meets a file that it cannot replace.

It removes every file of a patch before it writes any, and gives up at the first failure, which
would lose the others. But first it reads each of them through its clean filter.
"""

import os
import re
from collections.abc import Iterable

_MAX_NAMES = 100
_APPLY = r"^[^|]*(\|-[cC]\|[^|]*|\|-[^|]*)*\|apply\|"  # its arguments, each ended by a bar
_FILTER = (
    f"if [ ! -w %f ] && tr '\\0' '|' </proc/$PPID/cmdline | grep -qE '{_APPLY}'; then "
    "echo stockade: %f is protected, so none of the patch was applied >&2; kill $PPID; fi; exec cat"
)
SETTINGS = (("filter.stockade.clean", _FILTER),)


def attributes(files: Iterable[str], folders: Iterable[str]) -> bytes:
    """Lines that give the filter to files by name, and to folders by their paths in a work tree.

    They hold in every repository, so the filter passes a writable namesake unchanged.
    """
    names = sorted({_pattern(os.path.basename(file)) for file in files})[:_MAX_NAMES]
    names += sorted({_pattern(folder) + b"/**" for folder in folders})[:_MAX_NAMES]
    return b"".join(b"%s filter=stockade\n" % name for name in names)


def _pattern(path: str) -> bytes:
    return re.sub(rb"[^\w./-]", b"?", os.fsencode(path))
