"""What a launch hands its gateway so that it can explain the boundary, inside and to the user."""

import os

from stockade.typed import NamedTuple

BOUNDARY, REFUSALS = "/run/stockade/boundary.md", "/run/stockade/refusals"
REFUSALS_HEAD = (
    "# What Stockade refused in this run, newest last. The commands work only outside,\n"
    "# so ask the user to run them in another terminal. The kernel refuses files without a trace\n"
    f"# here: for those, see {BOUNDARY}.\n"
).encode()


class Notes(NamedTuple):
    """The two files that the sandbox can read, open for appending, and what else is watched."""

    folder: str  # the run's
    boundary: int
    refusals: int
    log_start: int  # where this execution's part of the audit log begins
    opens: int | None = None  # readable once one of the hidden .env files has been opened
    env_files: tuple[str, ...] = ()  # from the folder where the command starts
    stand_in: str = ""  # a likely value for --stand-in

    @property
    def run(self) -> str:
        """Enough of the run's id to name it."""
        return os.path.basename(self.folder).rpartition("-")[2]

    @property
    def allow(self) -> str:
        """The command that widens this very run, from any folder."""
        return f"stockade allow --run {self.run}"
