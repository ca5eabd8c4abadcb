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

    \b
    Example:
      stockade doctor
    """
    host = facts.gather("/")
    if apparmor_profile:
        print(doctor.apparmor_profile(host.state), end="")
        return 0
    findings = list(doctor.examine(host))
    healthy = all(finding.ok for finding in findings)
    tiers = list(doctor.tiers(host)) if healthy else []
    if as_json:
        checks, optional = ([each._asdict() for each in part] for part in (findings, tiers))
        output.as_json({"ok": healthy, "checks": checks, "isolation": optional})
    else:
        for finding in (*findings, *tiers):
            verdict = "ok" if finding.ok else "no" if finding in tiers else "FAIL"
            output.line(f"{verdict:5}{finding.name:12}{finding.detail}")
            for fix in finding.fix.splitlines():
                output.line(f"{'':17}{fix}")
    return 0 if healthy else 1
