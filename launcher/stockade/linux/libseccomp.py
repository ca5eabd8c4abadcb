"""The calls into libseccomp. Only `version` is on the path of a start with a warm cache."""

import ctypes
import os
from functools import cache

from stockade.errors import StockadeError
from stockade.typed import Any

_HINT = "install libseccomp 2.5 or newer, such as with: sudo apt-get install libseccomp2"


def version() -> tuple[int, ...]:
    try:
        function = ctypes.CDLL("libseccomp.so.2").seccomp_version
    except (OSError, AttributeError) as error:
        raise StockadeError(f"libseccomp cannot be loaded: {error}", hint=_HINT) from None
    function.restype = ctypes.POINTER(ctypes.c_uint)
    return tuple(function()[:3])


@cache
def binding() -> Any:
    version()
    # To find the library the import may run gcc and ld, and PATH may lead to the workspace.
    saved = dict(os.environ)
    os.environ.clear()
    os.environ["PATH"] = "/usr/sbin:/usr/bin:/sbin:/bin"
    try:
        import pyseccomp
    except (OSError, AttributeError, ImportError, RuntimeError) as error:
        raise StockadeError(f"libseccomp cannot be used: {error}", hint=_HINT) from None
    finally:
        os.environ.clear()
        os.environ.update(saved)
    return pyseccomp


def knows(call: str) -> bool:
    return call.isascii() and binding().resolve_syscall(binding().Arch.NATIVE, call) != -1
