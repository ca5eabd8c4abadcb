"""The start of a run with registries: their download hosts join its rules."""

from functools import partial

from stockade.host.registries import Manager
from stockade.host.registry_rules import download_sites, host_of
from stockade.linux import forks
from stockade.plan.model import Plan
from stockade.policy.model import HostRule, Origin, Policy
from stockade.run.credentials import with_credentials
from stockade.state.audit import AuditLog
from stockade.state.folder import State


def allowed(plan: Plan, state: State, log: AuditLog) -> Policy:
    """The policy with those hosts. A registry whose downloads are already known is sent nothing."""
    rules: list[HostRule] = []
    if "network.allow" in plan.policy.managed.locks:
        return plan.policy
    for name, origin in dict(plan.policy.registries).items():
        manager = Manager(name, plan.home, state)
        entries = (
            manager.answer(plan.untrusted).entries
            if manager.probes() and manager.in_use(plan.untrusted)
            else []
        )
        for url in dict.fromkeys(entry.url for entry in entries if entry.url):
            if not (sites := download_sites(state, name, url)):
                job = partial(_probe, plan, manager, url, origin, log)
                sites, whole = forks.call(f"following a download of {name}", job)
                if whole:
                    download_sites(state, name, url, sites.copy)
            rules += (host_of(site, origin) for site in sites)
    return plan.policy._replace(allow=tuple(dict.fromkeys((*plan.policy.allow, *rules))))


def _probe(
    plan: Plan, manager: Manager, url: str, origin: Origin, log: AuditLog
) -> tuple[list[str], bool]:
    from stockade.gateway.client.downloads import Probe  # h11 and ssl are slow to import

    policy = with_credentials(plan.policy, plan.environment.credentials)
    probe = Probe(policy, plan.network.trust, plan.untrusted, manager, url, origin, log)
    whole = probe.run()
    return sorted(probe.sites), whole
