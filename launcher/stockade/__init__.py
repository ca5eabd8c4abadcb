"""Run a whole coding agent inside a boundary that it cannot change.

Only the names exported here are public.
"""

from stockade.errors import StockadeError
from stockade.typed import TYPE_CHECKING
from stockade.version import __version__ as __version__

if TYPE_CHECKING:
    from stockade.api import (
        Applied,
        Change,
        Explanation,
        Process,
        Refusal,
        Result,
        Run,
        Sandbox,
        StartedSandbox,
    )

__all__ = [
    "Applied",
    "Change",
    "Explanation",
    "Process",
    "Refusal",
    "Result",
    "Run",
    "Sandbox",
    "StartedSandbox",
    "StockadeError",
]


def __getattr__(name: str) -> object:
    """The command line does not need the API, and would pay for importing it."""
    if name not in __all__:
        raise AttributeError(f"module 'stockade' has no attribute '{name}'")
    from stockade import api

    return getattr(api, name)
