import os
from typing import Any

import click

from stockade.cli import options, output
from stockade.diagnose import unmatched
from stockade.diagnose.verify import gather, junit
from stockade.host.untrusted import Untrusted
from stockade.messages import say


@click.command("verify")
@options.policy_options
@click.option("--junit", "report", metavar="FILE", help="Write a JUnit report to FILE as well.")
@options.json_option
def command(report: str | None, as_json: bool, **given: Any) -> int:
    """Probe a real sandbox of this policy, and print the evidence.

    Exits 1 if a probe fails. It contacts no other host and changes none of your files.

    \b
    Example:
      stockade verify -p claude --junit verify.xml
    """
    policy, host = options.load(given)
    if report is not None:
        report = (
            Untrusted.of(policy, host.places, host.state)
            .follow(os.path.abspath(report), "--junit")
            .path
        )
    evidence, idle = gather.gather(policy, host, say)
    failed = sum(not each.ok for each in evidence)
    if report is not None:
        junit.write(report, evidence)
    if as_json:
        probes = [each._asdict() | {"ok": each.ok} for each in evidence]
        output.as_json({"ok": not failed, "probes": probes, "unmatched": idle})
    else:
        rows = [
            ("ok" if e.ok else "FAIL", e.group, e.expected, e.summary, e.subject) for e in evidence
        ]
        output.table([("", "PROBE", "EXPECTED", "OBSERVED", "SUBJECT"), *rows])
        if idle:
            print(f"\n{unmatched.HEADING}")
            output.table((list(each.values()) for each in idle), "  ")
            print()
        output.line(f"{len(evidence) - failed} of {len(evidence)} probes passed")
    return 1 if failed else 0
