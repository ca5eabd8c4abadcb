"""Keeps each private copy in step with the host's own file or folder."""

from contextlib import ExitStack

from stockade.git.command import Git
from stockade.state.copies import CONFIG, FILE, Copy
from stockade.state.folder import State
from stockade.typed import TYPE_CHECKING, Protocol
from stockade.workspace.protect.config import ConfigMirror
from stockade.workspace.protect.files import FileMirror
from stockade.workspace.protect.folders import FolderMirror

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


def mirror(copy: Copy, git: Git, state: State, run_folder: str) -> Mirror:
    if copy.kind == CONFIG:
        return ConfigMirror(copy, git, state)
    return FileMirror(copy) if copy.kind == FILE else FolderMirror(copy, git, state, run_folder)


def prepare(copy: Copy, git: Git, state: State, run_folder: str, stack: ExitStack) -> None:
    """The copy is in use until the stack closes."""
    made = mirror(copy, git, state, run_folder)
    if isinstance(made, FolderMirror):
        stack.enter_context(made.in_use())
    made.prepare()
