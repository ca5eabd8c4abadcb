"""What a node sends back: a line of JSON, then an archive of what the agent changed.

The driver believes none of it. Files go only into the run's own layers, where `apply` judges them
against the driver's own record of the workspace, and the result is validated again.
"""

import io
import json
import os
import re
import stat
from collections.abc import Iterator
from typing import IO, Any, NamedTuple, get_args, get_origin, get_type_hints

from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.fs.paths import enclosing, lineage, within
from stockade.git import config, edits
from stockade.git.command import Git
from stockade.graph.cluster import archive
from stockade.graph.execute.site import Refused
from stockade.plan.model import Plan, Type
from stockade.state import audit, events, held, runs
from stockade.state.folder import State
from stockade.workspace.live import beside_runs
from stockade.workspace.protect.quarantine import Quarantine
from stockade.workspace.review.changes import View

_MAX_REPORT = 256 * 1024 * 1024  # most of it is the log
_MAX_CONFIG = 2 * 1024 * 1024
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z")


class Report(NamedTuple):
    """How the agent ended."""

    node: str
    result: str
    error: str
    hint: str
    refused: bool
    lines: list[str]
    log: str
    configs: list[list[str]]  # each git config that it changed: its path, old text and new text

    def failure(self) -> StockadeError | None:
        kind = Refused if self.refused else StockadeError
        where = f"on {self.node[:100]}" if self.refused else None
        return kind(self.error[:2000], where=where, hint=self.hint[:4000]) if self.error else None


def write(
    file: IO[bytes],
    result: str,
    failure: StockadeError | None,
    lines: list[str],
    log: bytes,
    record: runs.Record | None,
    root: str,
    state: State,
) -> None:
    """On the node, whose copy of the driver's files is under `root`."""
    if record and os.path.exists(record.log_path):
        with open(record.log_path, "rb") as own:
            log += own.read(_MAX_REPORT)
    layers = held.layers(record.folder) if record else []
    error, hint = (str(failure), failure.hint) if failure else ("", "")
    report = Report(
        os.uname().nodename,
        result,
        error.replace(root, ""),
        hint.replace(root, ""),
        isinstance(failure, Refused),
        [line.replace(root, "") for line in lines],
        log.decode(errors="replace").replace(json.dumps(root)[1:-1], ""),
        [each for x in layers if x.kind == held.QUARANTINE for each in _configs(x, root)],
    )
    file.write(json.dumps(report).encode() + b"\n")
    writer = archive.Writer(file, "what the agent changed")
    with beside_runs(state, join=True):
        for layer in layers:
            if layer.kind != held.QUARANTINE:
                _add_changes(writer, View(layer), layer.target.removeprefix(root))
    writer.close()


def _configs(layer: held.Layer, root: str) -> Iterator[list[str]]:
    """Of a reviewed workspace, nothing else is ever quarantined."""
    for name in layer.before if within(layer.target, root) else ():
        texts = (os.fsdecode(tree.read(f"{top}/{name}")) for top in (layer.target, layer.files))
        yield [f"{layer.target.removeprefix(root)}/{name}", *texts]


def _add_changes(writer: archive.Writer, view: View, target: str) -> None:
    names = {step[1:] for name in view.touched for step in lineage(f"/{name}")} - {""}
    folders = {""}
    for name in sorted(names):
        if os.path.dirname(name) not in folders:
            continue  # it has gone with its folder
        source, mode = view.locate(name)
        if mode:
            writer.copy(f"{target}/{name}", source, mode)
        elif name in view.layer.before:
            writer.deleted(f"{target}/{name}")
        if stat.S_ISDIR(mode):
            folders.add(name)


def _is_of(value: object, kind: Any) -> bool:
    if get_origin(kind) is list:
        return isinstance(value, list) and all(_is_of(each, *get_args(kind)) for each in value)
    return any(_is_of(value, each) for each in get_args(kind)) or type(value) is kind


def _well_typed(value: Any) -> bool:
    return all(_is_of(getattr(value, n), kind) for n, kind in get_type_hints(type(value)).items())


def read(reply: bytes) -> tuple[Report, IO[bytes]]:
    file = io.BytesIO(reply)
    try:
        report = Report(*json.loads(file.readline(_MAX_REPORT)))
    except (ValueError, TypeError, RecursionError):
        report = None
    if not report or not _well_typed(report):
        raise StockadeError("the node's reply is damaged, or its log is too large")
    return report, file


def log_entries(report: Report, run: str) -> Iterator[tuple[bytes, events.Event]]:
    """Each written afresh, under the id of the run here."""
    for line in report.log.split("\n")[:-1]:
        try:
            event = events.from_json(stored := json.loads(line))
            valid = _TIME.fullmatch(stored["time"]) and not isinstance(event, events.Agent)
        except (ValueError, TypeError, KeyError, RecursionError):
            event = valid = None
        if not (event and valid and _well_typed(event)):
            raise StockadeError("the node's audit log is damaged")
        entry = {"v": audit.FORMAT, "time": stored["time"], "run": run, **events.to_json(event)}
        yield json.dumps(entry).encode() + b"\n", event


def fill_layers(file: IO[bytes], run_folder: str) -> None:
    layers = {layer.target: layer for layer in held.layers(run_folder)}
    excluded = {target: set(layer.excluded) for target, layer in layers.items()}
    overlays = {layer.files for layer in layers.values() if layer.kind == held.OVERLAY}

    def place(path: str) -> str | None:
        if not (target := enclosing(os.path.dirname(path), layers)):
            raise StockadeError(f"the node sent {path[:200]}, which the agent could not write")
        if enclosing(path, excluded[target]):
            return None
        return layers[target].files + path.removeprefix(target)

    archive.unpack(file, place, lambda path: bool(enclosing(path, overlays)))


def hold_configs(report: Report, plan: Plan, run_folder: str) -> None:
    """Into the quarantine, and as edits, since the node's copy lacks the user's credentials."""
    git = Git(plan.untrusted.program)
    private = {mount.target for mount in plan.mounts if mount.type is Type.REDIRECT}
    for sent in report.configs:
        if len(sent) != 3 or sent[0] not in private or max(map(len, sent)) > _MAX_CONFIG:
            raise StockadeError("the node's reply is damaged, or a git config in it is too large")
        private.remove(path := sent[0])
        old, new = (config.well_formed(config.parse(git, os.fsencode(text))) for text in sent[1:])
        host, draft = tree.read(path), f"{run_folder}/config-draft"
        edited = edits.edited(git, host, config.parse(git, host), edits.between(old, new), draft)
        Quarantine(run_folder, [plan.workspace]).hold(path, edited, os.stat(path).st_mode)
