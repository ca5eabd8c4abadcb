"""The Python API. It changes no state itself.

Each sandbox has a launcher process of its own, so threads share nothing.
"""

from stockade.api.held import Applied, Change, Run
from stockade.api.results import Explanation, Process, Refusal, Result
from stockade.api.sandbox import Sandbox
from stockade.api.started import StartedSandbox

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
]
