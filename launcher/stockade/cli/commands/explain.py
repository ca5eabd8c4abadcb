import io
import shlex
from contextlib import redirect_stdout
from typing import Any

import click

from stockade.cli import layout, options, output, pager
from stockade.cli.overview import summarise
from stockade.diagnose import explain, unmatched
from stockade.diagnose.answer import Answer
from stockade.graph.check import properties
from stockade.messages import say
from stockade.plan.build import build
from stockade.plan.model import Plan


@click.command("explain")
@options.policy_options
@click.option("--bwrap", is_flag=True, help="Add bubblewrap's arguments.")
@options.json_option
@click.argument("subjects", metavar="[SUBJECT...]", nargs=-1)
def command(bwrap: bool, as_json: bool, subjects: tuple[str, ...], **given: Any) -> None:
    """Show what a sandbox may do, and by which rule.

    With no SUBJECT it prints the whole policy. A SUBJECT is a path, HOST[:PORT], a URL or '$NAME'.
    Add -p claude to include an agent's profile.

    \b
    Examples:
      stockade explain -p claude
      stockade explain ~/.ssh example.com:22 '$GITHUB_TOKEN'
    """
    if bwrap and subjects:
        raise click.UsageError("--bwrap takes no subject")
    policy, host = options.load(given)
    plan = build(policy, host)
    for warning in plan.warnings:
        say(warning)
    if subjects:
        _answers(
            [explain.answer(plan, subject, host.places.start) for subject in subjects], as_json
        )
        return
    overview = explain.overview(plan)
    overview["rule_of_two"] = properties.describe(plan)
    steps = explain.bwrap_arguments(plan, host.state) if bwrap else []
    if as_json:
        output.as_json(overview | ({"bwrap": [w for s in steps for w in s]} if bwrap else {}))
        return
    with redirect_stdout(text := io.StringIO()):
        summarise(plan, overview["rule_of_two"])
        _details(plan, overview, steps)
    # Or the details would push the summary off the screen.
    pager.show([text.getvalue().encode()], plan.workspace, host.state)


def _details(plan: Plan, overview: dict[str, Any], steps: list[list[str]]) -> None:
    if plan.home_store:
        _heading(f"The private home is kept in {plan.home_store}")
    _heading("Rule of Two (a run with all three can be talked into leaking)")
    layout.table(_property_rows(overview["rule_of_two"]), "  ")
    _heading("Policy")
    layout.table(explain.rows(plan.policy), "  ")
    _heading("Files (whatever is not listed is absent)")
    layout.table(((m["access"], m["path"], m["rule"]) for m in overview["mounts"]), "  ")
    if overview["unmatched"]:
        _heading(unmatched.HEADING)
        layout.table((list(each.values()) for each in overview["unmatched"]), "  ")
    if overview["left_out"]:
        _heading("Left out of the agent's set-up")
        layout.table(([line] for line in overview["left_out"]), "  ")
    if overview["git_left_out"]:
        _heading("Git settings that are left out")
        layout.table((list(each.values()) for each in overview["git_left_out"]), "  ")
    if overview["overridden"]:
        _heading("Overridden by the managed policy")
        layout.table(([line] for line in overview["overridden"]), "  ")
    if overview["detected"]:
        _heading("Detected, not prevented: quarantined if they appear (--review prevents them)")
        layout.table(((entry["value"], entry["rule"]) for entry in overview["detected"]), "  ")
    if steps:
        _heading("bubblewrap")
        output.table(([shlex.join(step)] for step in steps), "  ")


def _heading(text: str) -> None:
    print()
    layout.paragraph(text)


def _property_rows(found: dict[str, list[dict[str, str]]]) -> list[tuple[str, str, str]]:
    return [
        (key.replace("_", " "), *cells)
        for key, reasons in found.items()
        for cells in [(f"yes: {r['value']}", r["rule"]) for r in reasons] or [("no", "")]
    ]


def _answers(answers: list[Answer], as_json: bool) -> None:
    if as_json:
        output.as_json([answer._asdict() for answer in answers])
        return
    for answer in answers:
        layout.paragraph(f"{answer.subject}: {answer.verdict}")
        for detail in filter(None, (answer.reason, answer.rule and f"rule: {answer.rule}")):
            layout.paragraph(layout.cited(detail), "  ")
        if answer.hint:
            output.line(f"  {answer.hint}")  # in one piece, to be copied
