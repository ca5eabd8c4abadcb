import click

from stockade.cli import options, output
from stockade.run import approvals


@click.command("allow")
@options.workspace_option
@click.option("--run", "name", metavar="RUN", help="Another run than the workspace's latest.")
@click.option("--save", is_flag=True, help="Also keep the rule in your config.yaml.")
@options.json_option
@click.argument("host")
def command(workspace: str | None, name: str | None, save: bool, as_json: bool, host: str) -> None:
    """Let a running sandbox reach HOST, written as for --allow-host."""
    allowed = approvals.allow(host, workspace, name, save, options.open_state)
    if as_json:
        output.as_json(allowed._asdict())
        return
    if allowed.run:
        output.line(f"Run {allowed.run} may now reach {allowed.rule}")
    if allowed.saved:
        output.line(f"Saved in {allowed.saved}, for later runs in every workspace")
