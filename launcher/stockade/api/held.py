"""A run's held changes. The command line does the work, since that enters a user namespace."""

import json
import os
import subprocess
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from stockade.api.launching import python_line
from stockade.api.results import StrPath, of_run
from stockade.errors import StockadeError
from stockade.host.state import open_state
from stockade.state import runs


@dataclass(frozen=True)
class Change:
    """One held change. The path is relative to the workspace, if it lies there."""

    path: str
    change: str  # added, modified or deleted
    type: str  # file, folder or link
    protected: bool
    conflict: bool  # it has changed on the host too
    ignored: bool  # by git


@dataclass(frozen=True)
class Applied:
    """What an apply did."""

    applied: list[str]
    commits: list[str]
    held: list[str]  # paths that stay behind, as protected ones do
    conflicts: list[str]  # that a merge has left to resolve


T = TypeVar("T", Change, Applied)


def _made(kind: type[T], report: dict[str, Any]) -> T:
    return kind(**{field.name: report[field.name] for field in fields(kind)})


class Run:
    """A run, by its id or name. Paths are relative to its workspace."""

    def __init__(self, run_id: str) -> None:
        record = runs.find(open_state(), "", run_id or "")
        self.run_id, self._workspace = record.id, record.workspace

    def _call(self, verb: str, paths: Sequence[StrPath], **options: str | bool | None) -> bytes:
        with of_run(self.run_id):
            if isinstance(paths, str | os.PathLike) or "" in paths:
                raise TypeError("paths is a list of paths")
            flags = [
                f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
                for name, value in options.items()
                if value not in (None, False)
            ]
            words = [self.run_id, *(os.path.join(self._workspace, path) for path in paths)]
            line = [*python_line("cli"), verb, *flags, "--", *words]
            done = subprocess.run(line, input=b"", capture_output=True, cwd="/")
            said = done.stderr.decode(errors="replace")
            if done.returncode > 1 or not (done.returncode == 0 or done.stdout):
                message, _, hint = said.rpartition("stockade: ")[2].partition("\n")
                raise StockadeError(message or f"{verb} failed", hint=textwrap.dedent(hint).strip())
            sys.stderr.write(said)
            return done.stdout

    def changes(self, paths: Sequence[StrPath] = ()) -> list[Change]:
        report = json.loads(self._call("diff", paths, json=True))
        with of_run(self.run_id):
            for fault in report["errors"]:
                raise StockadeError(fault)
        return [_made(Change, each) for each in report["changes"]]

    def diff(self, paths: Sequence[StrPath] = (), *, protected: bool = False) -> str:
        """A patch for `git apply`. Bytes that are not UTF-8 come as surrogates."""
        patch = self._call("diff", paths, patch=True, protected=protected)
        return patch.decode(errors="surrogateescape")

    def apply(
        self,
        paths: Sequence[StrPath] = (),
        *,
        merge: bool = False,
        branch: str | None = None,
        protected: bool = False,
        skip_ignored: bool = False,
    ) -> Applied:
        """Without `merge`, a conflict raises StockadeError, and nothing is applied."""
        options = {"merge": merge, "protected": protected, "skip_ignored": skip_ignored}
        report = self._call("apply", paths, json=True, branch=branch, **options)
        applied = _made(Applied, json.loads(report))
        if applied.conflicts and not merge:
            with of_run(self.run_id):
                raise StockadeError(
                    "nothing was applied, because these have also changed on the host: "
                    + ", ".join(applied.conflicts),
                    hint="apply with merge=True, or with a branch",
                )
        return applied

    def discard(self, paths: Sequence[StrPath] = ()) -> None:
        self._call("discard", paths, json=True)
