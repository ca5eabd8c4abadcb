"""Run a whole coding agent inside a boundary that it cannot change.

Only the names exported here are public.
"""

from typing import TYPE_CHECKING

from stockade.errors import StockadeError

if TYPE_CHECKING:
    from stockade.api import Explanation, Process, Refusal, Result, Sandbox

    __version__: str

__all__ = ["Explanation", "Process", "Refusal", "Result", "Sandbox", "StockadeError"]


def __getattr__(name: str) -> object:
    """The command line does not need the API, and would pay for importing it."""
    if name == "__version__":
        from importlib.metadata import version

        return version(__name__)
    if name not in __all__:
        raise AttributeError(f"module 'stockade' has no attribute '{name}'")
    from stockade import api

    return getattr(api, name)
