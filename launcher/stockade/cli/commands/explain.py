import shlex
from typing import Any

import click

from stockade.cli import options, output
from stockade.diagnose import explain, unmatched
from stockade.diagnose.answer import Answer
from stockade.graph.check import properties
from stockade.messages import say
from stockade.plan.build import build


@click.command("explain")
@options.policy_options
@click.option("--bwrap", is_flag=True, help="Add bubblewrap's arguments.")
@options.json_option
@click.argument("subjects", metavar="[SUBJECT...]", nargs=-1)
def command(bwrap: bool, as_json: bool, subjects: tuple[str, ...], **given: Any) -> None:
    """Show the compiled policy, or its verdict on a subject.

    A SUBJECT is a path, HOST[:PORT], a URL or '$NAME'. Add -p claude to see an agent's profile.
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
    output.line(f"Workspace: {plan.workspace}")
    output.line(f"Home:      {plan.home_store or 'temporary'}")
    print("\nRule of Two (a run with all three can be talked into leaking)")
    output.table(_property_rows(overview["rule_of_two"]), "  ")
    print("\nPolicy")
    output.table(output.setting_rows(overview["policy"]), "  ")
    print("\nFiles (whatever is not listed is absent)")
    output.table(((m["access"], m["path"], m["rule"]) for m in overview["mounts"]), "  ")
    if overview["unmatched"]:
        print(f"\n{unmatched.HEADING}")
        output.table((list(each.values()) for each in overview["unmatched"]), "  ")
    if overview["git_left_out"]:
        print("\nGit settings that are left out")
        output.table((list(each.values()) for each in overview["git_left_out"]), "  ")
    if overview["overridden"]:
        print("\nOverridden by the managed policy")
        output.table(([line] for line in overview["overridden"]), "  ")
    if overview["detected"]:
        print("\nDetected, not prevented: quarantined if they appear (--review prevents them)")
        output.table(((entry["value"], entry["rule"]) for entry in overview["detected"]), "  ")
    if bwrap:
        print("\nbubblewrap")
        output.table(([shlex.join(step)] for step in steps), "  ")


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
        output.line(f"{answer.subject}: {answer.verdict}")
        for detail in (answer.reason, answer.rule and f"rule: {answer.rule}", answer.hint):
            if detail:
                output.line(f"  {detail}")
