"""Run a whole coding agent inside a boundary that it cannot change.

Only the names exported here are public.
"""

from stockade.errors import StockadeError

__all__ = ["StockadeError"]
