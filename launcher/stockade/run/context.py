"""What every part of one run shares."""

from collections.abc import Callable

from stockade.state.audit import AuditLog
from stockade.state.folder import State
from stockade.typed import NamedTuple


class Context(NamedTuple):
    """Where a run keeps things, and how it tells of them."""

    state: State
    folder: str
    log: AuditLog
    warn: Callable[[str], None]
    finds_downloads: bool  # registries may be asked where their downloads come from
    hint: Callable[[str], None] = lambda _: None  # for advice while the command runs
    idle: bool = False  # it has no command of its own
    watched: Callable[[], bool] | None = None  # of a detached run: is anybody attached?
