import errno

import click

from stockade.cli import closing, output
from stockade.errors import StockadeError
from stockade.host import facts
from stockade.messages import say
from stockade.policy.logins import LOGINS
from stockade.policy.sources import names_in
from stockade.run import logging_in


@click.command("login")
@click.option("--remove", is_flag=True, help="Delete the stored log-in instead.")
@click.argument(
    "agent",
    shell_complete=lambda _, __, start: [n for n in names_in(LOGINS) if n.startswith(start)],
)
@click.argument("words", metavar="[-- OPTION...]", nargs=-1)
def command(remove: bool, agent: str, words: tuple[str, ...]) -> int:
    """Log an agent in once, and keep its tokens outside.

    AGENT is claude, codex or gemini. Its own log-in runs in a throwaway sandbox, with any options
    that follow --. Stockade then keeps and refreshes the tokens, and runs get placeholders. The
    agent's log-in on the host is neither read nor changed.

    Check your vendor's terms first: they may forbid other software to hold or pass on a
    subscription's tokens.

    \b
    Examples:
      stockade login claude
      stockade login --remove claude
    """
    host = facts.gather(facts.open_state().path)  # no project has a say, or is shown
    if remove:
        if words:
            raise click.UsageError("--remove takes one agent")
        if logging_in.remove(agent, host):
            output.line(f"Removed the log-in for {agent}. Only the vendor can revoke its tokens.")
        else:
            output.line(f"Stockade holds no log-in for {agent}.")
        return 0
    attempt = logging_in.Attempt(agent, words, host)
    outcome, kept = attempt.execute(say)
    if kept:
        say(
            f"{agent} is logged in for all projects", f"to undo it: stockade login --remove {agent}"
        )
        return 0
    if outcome.exec_error == errno.ENOENT:
        hint = "\n".join(closing.why_absent(agent, attempt.run.request.policy, host.state))
        raise StockadeError(f"{agent}: not found inside the sandbox", hint=hint)
    closing.about_network(attempt.run.record, attempt.run.incidents(), say)
    say(f"{agent} did not finish logging in, so nothing has changed")
    return outcome.status or 1
