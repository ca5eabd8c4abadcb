"""The end of what a detached run has written to its terminal, and its exit status."""

import os
from contextlib import suppress

from stockade.fs.files import write_atomically

_OUTPUT, _STATUS = "output", "output-status"


class KeptOutput:
    """A full disk loses it, and never holds the run up."""

    def __init__(self, run_folder: str) -> None:
        self._path, self._status = f"{run_folder}/{_OUTPUT}", f"{run_folder}/{_STATUS}"

    def replace(self, data: bytes) -> None:
        with suppress(OSError):
            write_atomically(self._path, data)
            os.unlink(self._status)  # of the run that this one resumes

    def append(self, data: bytes) -> None:
        with suppress(OSError), open(self._path, "ab") as file:
            file.write(data)

    def finish(self, status: int) -> None:
        with suppress(OSError):
            write_atomically(self._status, b"%d" % status)

    def read(self) -> bytes:
        with suppress(FileNotFoundError), open(self._path, "rb") as file:
            return file.read()
        return b""

    @property
    def status(self) -> int | None:
        """None while it runs, and if it was killed."""
        with suppress(FileNotFoundError), open(self._status, "rb") as file:
            return int(file.read())
        return None
