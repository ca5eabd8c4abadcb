"""Runs git in such a way that it runs nothing that a config names."""

import re
from collections.abc import Callable
from functools import cached_property

from stockade.errors import StockadeError

# For the few commands that do read a repository's config: no hooks, no monitor, no lazy fetch.
# A sandbox may also have written the cache of commits.
_INERT = (
    *("-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"),
    *("-c", "core.commitGraph=false"),
)
_ISOLATED = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ALLOW_PROTOCOL": "none", "GIT_OPTIONAL_LOCKS": "0"}


class GitError(StockadeError):
    """Git could not answer. `said` has its own words, and `status` is None if it never exited."""

    def __init__(self, message: str, *, said: str = "", status: int | None = None) -> None:
        super().__init__(f"{message}: {said}" if said else message)
        self.said = said
        self.status = status

    @property
    def fatal(self) -> bool:
        """Did git itself give up on its input, and not the machine on git?"""
        machine = re.search(r"(?i)out of memory|no space|input/output|cannot allocate", self.said)
        return self.status == 128 and "fatal: " in self.said and not machine


class Git:
    """The host's git, looked for when it is first needed."""

    def __init__(self, find: Callable[[str], str | None]) -> None:
        self._find = find
        self.most_seconds = float("inf")  # for any one call, whatever that allows

    @cached_property
    def _program(self) -> str | None:
        return self._find("git")

    @property
    def installed(self) -> bool:
        return self._program is not None

    def run(
        self,
        *arguments: str,
        data: bytes = b"",
        folder: str = "/",
        env: dict[str, str] | None = None,
        seconds: float = 10,
        ok: tuple[int, ...] = (0,),
    ) -> bytes:
        """Git's output. Any exit status but those in `ok` is a GitError."""
        import subprocess

        name, seconds = f"git {arguments[0]}", min(seconds, self.most_seconds)
        if self._program is None:
            raise GitError(f"{name} is needed, and git is not on PATH outside what sandboxes write")
        try:
            done = subprocess.run(
                [self._program, *_INERT, *arguments],
                input=data,
                cwd=folder,
                env=_ISOLATED | (env or {}),
                capture_output=True,
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            raise GitError(f"{name} did not finish in {seconds:g}s, in {folder}") from None
        except OSError as error:
            raise GitError(f"{name} did not start", said=str(error)) from None
        if done.returncode not in ok:
            said = " ".join(done.stderr.decode(errors="replace").split())[:1000]
            said = said.replace("Out of diskspace", "No space left on device")
            said = said or f"status {done.returncode}"
            raise GitError(f"{name} failed", said=said, status=done.returncode)
        return done.stdout
