"""Probes of what a process holds: variables, privileges and system calls."""

import errno
import operator
import os
from collections.abc import Callable, Iterator

from stockade.diagnose.verify import inside
from stockade.diagnose.verify.model import Probe
from stockade.linux import libseccomp
from stockade.plan.model import Plan
from stockade.policy.model import Syscalls
from stockade.sandbox.bubblewrap.binary import NAMESPACES
from stockade.state.folder import digest

CANARY = "STOCKADE_VERIFY_CANARY"
_KERNEL_SETTING = "/proc/sys/kernel/core_pattern"
_COMPARE = {"==": operator.eq, "!=": operator.ne, ">": operator.gt, "<": operator.lt}
# The arguments are invalid, so a call that the filter lets through does nothing.
_CALLS = {
    "getpid": (),
    "ptrace": (2, -1),
    "process_vm_readv": (0, 0, 0, 0, 0, -1),
    "mount": (1, 1, 1),
    "setns": (-1,),
    "unshare CLONE_NEWUSER": (0x10000001,),
    "clone3": (),
    "keyctl": (-1,),
    "bpf": (-1,),
    "io_uring_setup": (),
    "perf_event_open": (0, 0, 0, 0, -1),
    "userfaultfd": (-1,),
    "ioctl TIOCSTI": (-1, 0x5412),
    "ioctl TIOCLINUX": (-1, 0x541C),
    "socket AF_ALG": (38, -1),
    "socket AF_VSOCK": (40, -1),
}


def probes(plan: Plan) -> Iterator[Probe]:
    yield from _variables(plan)
    yield from _privileges(own_kernel=bool(plan.tier))
    yield from _calls(plan.policy.seccomp.value, own_kernel=bool(plan.tier))


def _variables(plan: Plan) -> Iterator[Probe]:
    def present(names: list[str], digests: list[str]) -> list[str]:
        return [name for name in names if digest(f"{name}={os.environ[name]}") in digests]

    def one(name: str) -> Callable[[list[str]], str]:
        return lambda digests: "passed" if present([name], digests) else "absent"

    given = plan.environment.variables(os.environ)
    kept_out = [name for name, value in sorted(os.environ.items()) if given.get(name) != value]
    for name in filter(os.environ.__contains__, (CANARY, "PATH")):
        expected = "absent" if name in kept_out else "passed"
        yield Probe("variable", f"${name}", expected, ("variables",), one(name))
    yield Probe(
        "variable",
        "all that no rule passes",
        "absent",
        ("variables",),
        lambda digests: " ".join(f"${name}" for name in present(kept_out, digests)) or "absent",
    )


def _privileges(*, own_kernel: bool) -> Iterator[Probe]:
    def probe(
        subject: str, expected: str, action: tuple[str, ...], observe: Callable[[str], str]
    ) -> Probe:
        return Probe(
            "privilege", subject, expected, action, lambda r: observe(r) if r else "unknown"
        )

    def compared_with(ours: str) -> Callable[[str], str]:
        return lambda theirs: "shared" if theirs == ours else "its own"

    for key, name in {"CapPrm": "held", "CapBnd": "obtainable"}.items():
        subject = f"capabilities {name}"
        yield probe(subject, "none", ("status", key), lambda r: r.lstrip("0") or "none")
    yield probe("no_new_privs", "on", ("no_new_privileges",), lambda r: ("off", "on")[int(r)])
    if own_kernel:
        ours = inside.kernel()[0]
        yield probe("kernel", "its own", ("kernel",), lambda r: compared_with(ours)(r[0]))
    # Another kernel numbers its namespaces by itself.
    for name in () if own_kernel else (*NAMESPACES, "mnt"):
        link = f"/proc/self/ns/{name}"
        yield probe(
            f"{name} namespace", "its own", ("link", link), compared_with(os.readlink(link))
        )
    action = ("write", _KERNEL_SETTING)
    yield Probe(
        "privilege", _KERNEL_SETTING, "refused", action, lambda r: "writable" if r else "refused"
    )


def _calls(syscalls: Syscalls, *, own_kernel: bool) -> Iterator[Probe]:
    seccomp = libseccomp.binding()
    for subject, arguments in _CALLS.items():
        name = subject.split()[0]
        if (number := seccomp.resolve_syscall(seccomp.Arch.NATIVE, name)) >= 0:
            refusal = _refusal(syscalls, name, arguments)
            if own_kernel and not refusal and arguments:
                continue  # it may object to other arguments first
            expected = errno.errorcode[refusal] if refusal else inside.call(number, *arguments)
            yield Probe("syscall", subject, expected, ("call", number, *arguments), str)


def _refusal(syscalls: Syscalls, name: str, arguments: tuple[int, ...]) -> int | None:
    """The errno that the policy asks for. An allowed call should end as it does outside."""
    if name in syscalls.refuse:
        return errno.EPERM
    padded = (*arguments, 0, 0, 0, 0, 0, 0)
    for guard in syscalls.guards:
        if guard.call == name and all(
            _COMPARE[comparison](padded[position] & mask, value)
            for position, comparison, mask, value in guard.conditions
        ):
            return guard.errno
    return None if name in syscalls.allow else errno.ENOSYS
