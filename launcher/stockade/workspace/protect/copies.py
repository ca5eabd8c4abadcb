"""Keeps each private copy in step with the host's own file or folder."""

from typing import TYPE_CHECKING, Protocol

from stockade.git.command import Git
from stockade.state.copies import Copy
from stockade.state.folder import State

if TYPE_CHECKING:
    from stockade.workspace.protect.sweep import Sweeper


class Mirror(Protocol):
    """Looks after one copy. A sandbox may be changing it, and so may a parallel run's mirror."""

    def prepare(self) -> None:
        """In the launcher: make the copy, or bring it up to date."""

    def sync(self, sweeper: "Sweeper") -> None:
        """In the watcher, a few times a second."""

    def finish(self, sweeper: "Sweeper") -> None:
        """Once the sandbox is gone, perhaps after a crash: pass on what may, and hold the rest."""


def mirror(copy: Copy, git: Git, state: State) -> Mirror:
    raise NotImplementedError(copy.kind)
