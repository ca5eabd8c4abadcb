import os

import click

from stockade.cli import options, output
from stockade.errors import StockadeError
from stockade.gateway import control
from stockade.host import locations
from stockade.policy.document import Node
from stockade.policy.hosts import host_rule, split_url
from stockade.policy.model import Origin
from stockade.state import runs


@click.command("allow")
@options.workspace_option
@click.option("--run", "name", metavar="RUN", help="Another run than the workspace's latest.")
@click.option("--save", is_flag=True, help="Also keep the rule in your config.yaml.")
@options.json_option
@click.argument("host")
def command(workspace: str | None, name: str | None, save: bool, as_json: bool, host: str) -> None:
    """Let a running sandbox reach HOST, written as for --allow-host."""
    rule = host_rule(Node(host, Origin("stockade allow"), "HOST"), host, deny=False)
    places = locations.locate(workspace)
    run = saved = None
    try:
        run = runs.find(options.open_state(), places.workspace, name, live=True)
    except StockadeError:
        if name or not save:
            raise
    if run:
        control.call(run.folder, "allow", host)
    if save:
        from stockade.host.user_config import save_host

        url = split_url(host.strip())  # without a password that was pasted along
        text = f"{url[0]}://{url[1]}{url[2].partition('?')[0]}" if url else host.strip()
        save_host(saved := os.path.join(places.config, "config.yaml"), text.replace("${", "$${"))
    if as_json:
        output.as_json({"rule": str(rule), "run": run and run.id, "saved": saved})
        return
    if run:
        output.line(f"Run {run.id} may now reach {rule}")
    if saved:
        output.line(f"Saved in {saved}, for later runs in every workspace")
