# TRANSITIONAL: import stockade.state.held.
from stockade.state.held import *  # noqa: F403
