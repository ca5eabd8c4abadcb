"""What `isolation: gvisor` and `vm` add to a plan, and the keys that they cannot enforce."""

import glob
import os
import re
import stat

from stockade.errors import StockadeError
from stockade.host.untrusted import Untrusted
from stockade.plan import own, seccomp
from stockade.plan.model import Mount, Tier, Type
from stockade.plan.rules import Resolver
from stockade.policy import syscalls
from stockade.policy.document import Node
from stockade.policy.model import Kind, Origin, Policy
from stockade.policy.sources import Sources

_KVM = "/dev/kvm"
_LEAST_MEMORY = 256 << 20
_EMULATE = "vm: {emulate: true}"


def program(kind: str, untrusted: Untrusted) -> str:
    if kind == "gvisor":
        return untrusted.require("runsc", "runsc")
    if os.uname().machine != "x86_64":
        raise StockadeError("a virtual machine needs an x86-64 processor", hint="try gvisor")
    return untrusted.require("qemu-system-x86_64", "qemu-system-x86")


def kernel(policy: Policy, untrusted: Untrusted) -> str:
    """The one that the policy names, or else the running one, or the newest installed."""
    if named := policy.vm.get("kernel"):
        paths, origin = [named.value], named.origin
    else:
        installed = [*glob.glob("/boot/vmlinuz-*"), *glob.glob("/usr/lib/modules/*/vmlinuz")]
        installed.sort(key=lambda path: [int(n) for n in re.findall(r"\d+", path)], reverse=True)
        paths, origin = sorted(installed, key=lambda path: os.uname().release not in path), None
    for found in (untrusted.follow(path, origin) for path in paths):
        if untrusted.holds(found.path):
            message = f"the kernel {found.path} lies where a sandbox can write, or once could"
            raise StockadeError(message, where=origin, hint="move it")
        if stat.S_ISREG(found.mode) and os.access(found.path, os.R_OK):
            return found.path
    raise StockadeError(
        f"the kernel {paths[0]} cannot be read" if paths else "no kernel for a guest was found",
        where=origin,
        hint="copy it to where you can read it, and name the copy in vm.kernel"
        if paths and os.path.exists(paths[0])
        else "install one, such as linux-image-amd64, or name one in vm.kernel",
    )


def emulated(policy: Policy) -> bool:
    if (asked := policy.vm.get("emulate")) and asked.value:
        return True
    if not os.access(_KVM, os.R_OK | os.W_OK):
        slowly = policy.managed.forbids("isolation") or f"run slowly without it, with {_EMULATE}"
        way = "join the group kvm" if os.path.exists(_KVM) else "turn on virtualization"
        raise StockadeError(f"a virtual machine needs {_KVM}", hint=f"{way}, or {slowly}")
    return False


def _refuse_unenforceable(resolver: Resolver) -> None:
    policy = resolver.policy
    kind, rules = policy.isolation.value, resolver.rules.of(Kind.SOCKETS, Kind.READ, Kind.WRITE)
    found: list[tuple[str, Origin]] = [("pass a device in", m.origin) for m in resolver.devices]
    if limit := policy.limits.get("processes"):
        found.append(("limit processes", limit.origin))
    if kind == "vm":
        found += (("pass a socket in", r.origin) for r in rules if stat.S_ISSOCK(r.mode))
        found += (("pass a pipe in", r.origin) for r in rules if stat.S_ISFIFO(r.mode))
        if (limit := policy.limits.get("memory")) and limit.value < _LEAST_MEMORY:
            found.append(("boot in less than 256M", limit.origin))
    for what, origin in found:
        raise StockadeError(
            f"isolation: {kind} cannot {what}",
            where=origin,
            hint=f"remove that, or change the isolation at {policy.isolation.origin}",
        )


def build(resolver: Resolver) -> tuple[Tier, tuple[bytes, ...], list[Mount]]:
    """Also returns the filters of the sandbox around the guest, and the mounts that it needs."""
    policy, state = resolver.policy, resolver.host.state
    kind, origin = policy.isolation
    _refuse_unenforceable(resolver)
    tier = Tier(program(kind, resolver.untrusted), seccomp.filters(policy.seccomp.value, state))
    mounts = [
        Mount(Type.LINK, "/run/stockade/interpreter", origin, own.interpreter(), folder=False)
    ]
    if kind == "vm":
        tier = tier._replace(kernel=kernel(policy, resolver.untrusted), emulated=emulated(policy))
        mounts += [Mount(Type.DEVICE, _KVM, origin, _KVM, True, folder=False)] * (not tier.emulated)
        if not resolver.rules.verdict(tier.program).access.visible:
            hint = f"add: --read {os.path.dirname(os.path.dirname(tier.program))}"
            raise StockadeError(f"{tier.program} is not visible inside the sandbox", hint=hint)
    # runsc makes namespaces of its own, and traces the processes that stand for the guest's.
    outer = Node("nested" if kind == "gvisor" else "strict", origin, "isolation")
    calls = syscalls.load(outer, Sources(resolver.places, state), root=resolver.host.uid == 0)
    return tier, seccomp.filters(calls, state), mounts
