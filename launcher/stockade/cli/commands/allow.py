import click

from stockade.cli import options, output
from stockade.run import widening


@click.command("allow")
@options.workspace_option
@click.option("--run", "name", metavar="RUN", help="Another run than the workspace's latest.")
@click.option(
    "--publish",
    metavar="PORT",
    multiple=True,
    help="Reach the sandbox's PORT from this machine. Also HOST:INSIDE, and ranges.",
)
@click.option(
    "--forward", metavar="PORT", multiple=True, help="Reach this machine's loopback PORT inside."
)
@click.option(
    "--save", is_flag=True, help="Also keep the rule in your config.yaml, for every project."
)
@click.option("--project", is_flag=True, help="Also keep the rule, for this project alone.")
@options.json_option
@click.argument("host", required=False)
def command(
    workspace: str | None,
    name: str | None,
    publish: tuple[str, ...],
    forward: tuple[str, ...],
    save: bool,
    project: bool,
    as_json: bool,
    host: str | None,
) -> None:
    """Let a run reach a host, or open a port.

    HOST is written as for --allow-host. With --project or --save, no run needs to be live.

    \b
    Examples:
      stockade allow docs.example.com
      stockade allow --project docs.example.com
      stockade allow --publish 3000
    """
    asked = [("allow", host)] if host is not None else []
    asked += [*(("publish", port) for port in publish), *(("forward", port) for port in forward)]
    if len(asked) != 1:
        raise click.UsageError("give one HOST, --publish PORT or --forward PORT")
    [(key, text)] = asked
    keep = "project" if project else "user" if save else None
    allowed = widening.allow(key, text, workspace, name, keep, options.open_state)
    if as_json:
        output.as_json(allowed._asdict())
        return
    for inside, port in allowed.ports.items():
        output.line(f"Port {inside} of run {allowed.run} is now at localhost:{port}")
    if allowed.run and not allowed.ports:
        output.line(f"Run {allowed.run} may now reach {allowed.rule}")
    if allowed.saved:
        scope = "this project" if project else "every workspace"
        output.line(f"Saved in {allowed.saved}, for later runs in {scope}")
