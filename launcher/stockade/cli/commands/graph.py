import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import click

from stockade.cli import closing, flags, options, output
from stockade.host import facts
from stockade.messages import say
from stockade.state import audit, graphs, runs

if TYPE_CHECKING:
    from stockade.graph.check.compiled import Compiled
    from stockade.graph.execute.site import Site

_JOBS = 4
_SHARED = ("--workspace", "--no-project-profile")
_where = options.adding([each for each in flags.POLICY if each.names.split()[-1] in _SHARED])


@click.group("graph", no_args_is_help=False)
def command() -> None:
    """Check or run several agents, each in its own sandbox.

    No agent may have all three of untrusted input, private data and a way to act outside.

    \b
    Examples:
      stockade graph check graph.yaml
      stockade graph run graph.yaml
    """


def _compile(
    file: str,
    host: facts.HostFacts,
    no_project_profile: bool,
    ask: bool = True,
    earlier: runs.Record | None = None,
    on_ray: bool = False,
) -> "Compiled":
    # Here, because `stockade --help` loads every command and has no use for jsonschema.
    from stockade.graph.check import document
    from stockade.graph.check.compiled import Compiled
    from stockade.graph.check.jobs import Loader
    from stockade.graph.cluster.orders import DriverLoader

    found = graphs.found_items(earlier) if earlier else {}
    graph, loader = document.load(file, host.state), DriverLoader if on_ray else Loader
    compiled = Compiled(graph, host, not no_project_profile, ask, found, loader)
    for warning in compiled.warnings:
        say(warning)
    return compiled


def _site(
    compiled: "Compiled", jobs: int | None, ray: str | None
) -> "AbstractContextManager[Site]":
    from stockade.graph.execute.local import ThisMachine

    if ray is None:
        return nullcontext(ThisMachine(compiled, jobs or _JOBS))
    from stockade.graph.cluster import driver

    return driver.connected(ray, compiled, jobs)


@contextmanager
def _output_kept_for_json() -> Iterator[None]:
    """Ray prints its own warnings on standard output, from Python and from C++."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


@command.command("check")
@_where
@click.option("--mermaid", is_flag=True, help="Print a Mermaid diagram.")
@options.json_option
@click.argument("file")
def check(mermaid: bool, as_json: bool, workspace: str | None, **given: Any) -> int:
    """Check a graph, and run nothing.

    Exit 1 if an agent has all three of untrusted input, private data and a way to act outside.

    \b
    Example:
      stockade graph check --mermaid graph.yaml
    """
    from stockade.graph.check import report

    if mermaid and as_json:
        raise click.UsageError("give --mermaid or --json, not both")
    analysis = _compile(**given, host=facts.gather(workspace), ask=False).analysis
    if as_json:
        output.as_json(report.as_data(analysis))
    elif mermaid:
        print(*report.mermaid(analysis), sep="\n")
    else:
        output.table(report.rows(analysis))
        for names in analysis.faults():
            for line in ("", *report.failure(analysis, names)):
                output.line(line)
    return 1 if analysis.failing else 0


@command.command("run")
@_where
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1, 256),
    metavar="N",
    help=f"How many agents may run at once: {_JOBS}, or with --ray one for each processor.",
)
@click.option("--ray", metavar="ADDRESS", help="Run the agents on the Ray cluster at HOST:PORT.")
@click.option("--resume", is_flag=True, help="Go on with this graph's latest run.")
@options.json_option
@click.argument("file")
def run(
    jobs: int | None,
    ray: str | None,
    resume: bool,
    as_json: bool,
    workspace: str | None,
    **given: Any,
) -> int:
    """Run a graph that passes the check.

    Exit 1 if an agent fails, and 3 if the graph stops to wait for an approval.

    \b
    Examples:
      stockade graph run --jobs 8 graph.yaml
      stockade graph run --resume graph.yaml
    """
    from stockade.cli import graph_table
    from stockade.cli.progress import Progress
    from stockade.graph.execute.runner import Runner, latest

    host = facts.gather(workspace)
    state = host.state

    def closing_words(record: runs.Record, tell: Callable[..., None], of_fleet: bool) -> None:
        closing.about_network(record, audit.incidents(record.log_path, state.warn), tell)
        closing.about_files(record, audit.incidents(record.log_path, state.warn), tell)
        if record.info.mode == "review" and not of_fleet:
            # Its own advice is about the latest run, which may be another agent's.
            advice = f"next: stockade diff {record.id}, then apply or discard that run"
            closing.about_review(record, state, lambda heading, *_: tell(heading, advice))

    closing.about_crashes(state)
    earlier = latest(given["file"], host) if resume else None
    compiled = _compile(**given, host=host, earlier=earlier, on_ray=ray is not None)
    progress = Progress(sys.stderr if as_json else sys.stdout, compiled.graph, closing_words)
    with _output_kept_for_json() if as_json else nullcontext(), _site(compiled, jobs, ray) as site:
        runner = Runner(compiled, site, progress, earlier)
        try:
            status = runner.run()
        finally:
            progress.close()
    if as_json:
        graph_table.as_json(runner, compiled.graph, state, status)
    else:
        graph_table.for_people(runner, state, status)
    return status
