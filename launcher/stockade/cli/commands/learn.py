import os
from typing import Any

import click

from stockade.cli import closing, flags, loading, options, output
from stockade.diagnose.learn import propose, trace, tracer
from stockade.messages import say
from stockade.run import session


@click.command("learn", context_settings={"allow_interspersed_args": False})
@options.policy_options
@options.adding([flags.LINE])
@options.json_option
@click.argument("words", metavar="[--] COMMAND...", nargs=-1)
def command(as_json: bool, **given: Any) -> None:
    """Run a command, and print the rules that it lacked.

    The command is confined as usual, and its output goes to standard error. The rules are YAML.
    Read them before you use them.

    \b
    Example:
      stockade learn -- ./build
    """
    if (given["c"] is None) != bool(given["words"]):
        raise click.UsageError("give either a command or -c STRING")
    words = flags.argv(given)
    closing.about_crashes(loading.open_state())
    policy, host = options.load(given, words[0])
    run = session.Run(session.Request(policy, words, streams={1: 2}), host)
    try:
        outcome, attempts = tracer.run(run, say)
    finally:
        closing.about_files(run.record, run.incidents(), say)
        closing.about_review(run.record, host.state, say)
    if outcome.exec_error:
        say(f"{words[0]}: {os.strerror(outcome.exec_error)}")
    elif outcome.status:
        say(f"the command ended with status {outcome.status}; with more rules it may ask for more")
    if len(attempts) >= trace.MAX_ATTEMPTS:
        say(f"only the first {trace.MAX_ATTEMPTS} failed attempts were considered")
    findings = propose.propose(run.plan, attempts, run.incidents())
    if as_json:
        rules = [each._asdict() for each in findings if each.key]
        withheld = [{"value": f.value, "reason": f.reason} for f in findings if not f.key]
        output.as_json({"status": outcome.status, "rules": rules, "withheld": withheld})
    else:
        print(*propose.as_yaml(findings, run.plan.home), sep="\n")
