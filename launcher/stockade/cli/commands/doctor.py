import click

from stockade.cli import options, output
from stockade.diagnose import doctor
from stockade.host import facts


@click.command("doctor")
@click.option("--apparmor-profile", is_flag=True, help="Print the AppArmor profile for bubblewrap.")
@options.json_option
def command(apparmor_profile: bool, as_json: bool) -> int:
    """Check that this machine can run a sandbox.

    Exits 1, with a fix for each fault, if it cannot.
    """
    host = facts.gather("/")
    if apparmor_profile:
        print(doctor.apparmor_profile(host.state), end="")
        return 0
    findings = list(doctor.examine(host))
    healthy = all(finding.ok for finding in findings)
    if as_json:
        output.as_json({"ok": healthy, "checks": [finding._asdict() for finding in findings]})
    else:
        for finding in findings:
            output.line(f"{'ok' if finding.ok else 'FAIL':5}{finding.name:12}{finding.detail}")
            for fix in finding.fix.splitlines():
                output.line(f"{'':17}{fix}")
    return 0 if healthy else 1
