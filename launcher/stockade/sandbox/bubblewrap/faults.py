"""Names the cause of a failed start, and its narrowest fix."""

import os
import re
from contextlib import suppress

from stockade.errors import StockadeError
from stockade.typed import NamedTuple

OWN_PROFILE = "/etc/apparmor.d/stockade-bwrap"
ASK_DOCTOR = "run 'stockade doctor' to see whether the machine or the policy is at fault"


class Host(NamedTuple):
    """The settings of a machine that can keep a sandbox from starting."""

    release: str
    apparmor_restricts: bool
    userns_clone_off: bool
    userns_limit_zero: bool
    filtered: bool  # the launcher itself is under a seccomp filter
    label: str  # and under these AppArmor profiles
    nested: bool  # the launcher itself is in a Stockade sandbox


def _read(path: str) -> str:
    with suppress(OSError), open(path, errors="replace") as file:
        return file.read().strip()
    return ""


def this_host() -> Host:
    return Host(
        release=_read("/proc/sys/kernel/osrelease") or os.uname().release,
        apparmor_restricts=_read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1",
        userns_clone_off=_read("/proc/sys/kernel/unprivileged_userns_clone") == "0",
        userns_limit_zero=_read("/proc/sys/user/max_user_namespaces") == "0",
        filtered="Seccomp:\t2" in _read("/proc/self/status"),
        label=_read("/proc/self/attr/apparmor/current"),
        nested="STOCKADE_RUN" in os.environ,
    )


def apparmor_profile_for(bwrap: str) -> str | None:
    """The file of the distribution's profile for it. A second one would conflict with that."""
    import glob

    attached = rf"(?m)^\s*(profile\s+\S+\s+)?\"?{re.escape(bwrap)}\"?\s[^#\n]*\{{"
    files = (path for path in sorted(glob.glob("/etc/apparmor.d/*")) if path != OWN_PROFILE)
    return next((path for path in files if re.search(attached, _read(path))), None)


def kernel_fault(release: str) -> StockadeError | None:
    if "Microsoft" in release:  # WSL2 spells it in lower case
        return StockadeError(
            "WSL1 has no Linux namespaces",
            hint="convert the distribution, in PowerShell: wsl --set-version NAME 2",
        )
    if tuple(map(int, re.findall(r"\d+", release)[:2])) < (5, 9):
        return StockadeError(f"Linux {release} is too old", hint="use Linux 5.9 or newer")
    return None


def diagnose(words: str, bwrap: str, host: Host) -> tuple[str, str]:
    """The cause and its fix. The cause is empty when it is not known."""
    namespace = re.search(r"(?i)new namespace|unshare user ns|uid map", words)
    refused = re.search(r"not permitted|Permission denied|No permissions", words)
    if re.search(r"mount proc\b", words) and refused:
        return (
            "this container masks parts of /proc, so no fresh one can be mounted",
            "start it with Docker's --security-opt systempaths=unconfined, "
            "or Podman's --security-opt 'unmask=/proc/*'",
        )
    if namespace and re.search(r"\bunpriv_bwrap\b.*\(enforce\)", host.label):
        return (
            "this is already a sandbox, and AppArmor allows no other inside it",
            "run Stockade outside it",
        )
    if namespace and host.nested:
        return "this is already a Stockade sandbox", "start the outer one with --seccomp nested"
    if namespace and (host.userns_limit_zero or re.search("ENOSPC|No space left", words)):
        return (
            "user namespaces are disabled, or used up",
            "sudo sysctl -w user.max_user_namespaces=15000, and keep it in /etc/sysctl.d",
        )
    if namespace and host.userns_clone_off:
        return (
            "user namespaces are disabled for ordinary users",
            "sudo sysctl -w kernel.unprivileged_userns_clone=1, and keep it in /etc/sysctl.d",
        )
    if "new namespace" in words and host.filtered:
        return (
            "a seccomp filter around Stockade, as containers have, refuses new namespaces",
            "start the container with a seccomp profile that allows clone, unshare, setns, mount, "
            "umount2 and pivot_root, or with --security-opt seccomp=unconfined",
        )
    if refused and host.apparmor_restricts and (namespace or "loopback" in words):
        cause = "AppArmor restricts user namespaces here, as on Ubuntu 23.10 and later"
        if shipped := apparmor_profile_for(bwrap):
            return cause, f"load its profile for bubblewrap: sudo apparmor_parser -r {shipped}"
        return (
            cause,
            f"allow them for {bwrap} alone, with a per-binary profile:\n"
            f"stockade doctor --apparmor-profile | sudo tee {OWN_PROFILE}\n"
            f"sudo apparmor_parser -r {OWN_PROFILE}",
        )
    if refused and "(enforce)" in host.label and "make / slave" in words:
        return (
            "this container's AppArmor profile refuses mounts",
            "start it with --security-opt apparmor=unconfined",
        )
    if "Unknown option" in words:
        return "this bubblewrap is too old", "install bubblewrap 0.6.1 or newer"
    return "", ASK_DOCTOR


def explain(words: str, bwrap: str) -> StockadeError:
    cause, fix = diagnose(words, bwrap, this_host())
    said = f"bubblewrap failed: {words or 'it gave no reason'}"
    return StockadeError(f"{cause} ({said})" if cause else said, hint=fix)
