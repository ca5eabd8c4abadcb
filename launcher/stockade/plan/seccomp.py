"""Compiles a syscall policy to two BPF programs: the allowlist, and the refusals stacked on it.

They are two because libseccomp drops a rule on a call's arguments when the same filter also allows
that call outright.
"""

import errno
import os

from stockade.errors import StockadeError
from stockade.linux import kernel, libseccomp
from stockade.policy.model import Syscalls
from stockade.state.folder import State
from stockade.typed import Any

_ARCHITECTURES = {"x86_64": "X86_64", "aarch64": "AARCH64"}
_COMPARISONS = {"!=": "NE", ">": "GT", "<": "LT"}
_BINARY_TREE = 2


def filters(syscalls: Syscalls, state: State) -> tuple[bytes, ...]:
    machine = os.uname().machine
    key = (syscalls, machine, libseccomp.version())
    return state.cached(key, lambda: compile_for(syscalls, machine))


def compile_for(syscalls: Syscalls, machine: str) -> tuple[bytes, ...]:
    if machine not in _ARCHITECTURES:
        raise StockadeError(f"{machine} is not supported", hint="use x86-64 or aarch64")
    seccomp = libseccomp.binding()
    try:
        allowlist = _new_filter(seccomp, seccomp.ERRNO(errno.ENOSYS), machine)
        refusals = _new_filter(seccomp, seccomp.ALLOW, machine)
        # A call that libseccomp is too old to know stays off the allowlist.
        for call in filter(libseccomp.knows, syscalls.allow):
            allowlist.add_rule(seccomp.ALLOW, call)
        for call in filter(libseccomp.knows, syscalls.refuse):
            refusals.add_rule(seccomp.ERRNO(errno.EPERM), call)
        for guard in syscalls.guards:
            conditions = [
                seccomp.Arg(argument, seccomp.MASKED_EQ, mask, value)
                if comparison == "=="
                else seccomp.Arg(argument, getattr(seccomp, _COMPARISONS[comparison]), value)
                for argument, comparison, mask, value in guard.conditions
            ]
            refusals.add_rule(seccomp.ERRNO(guard.errno), guard.call, *conditions)
        return _export(allowlist), _export(refusals)
    except OSError as error:
        raise StockadeError(
            f"libseccomp cannot compile the seccomp policy '{syscalls.name}': {error}",
            hint="it needs version 2.5 or newer, and a guard may test each argument once",
        ) from None


def _new_filter(seccomp: Any, default: int, machine: str) -> Any:
    program = seccomp.SyscallFilter(default)
    # Another ABI of the same processor numbers its calls differently.
    program.set_attr(seccomp.Attr.ACT_BADARCH, seccomp.KILL_PROCESS)
    program.set_attr(seccomp.Attr.CTL_OPTIMIZE, _BINARY_TREE)
    wanted = getattr(seccomp.Arch, _ARCHITECTURES[machine])
    if wanted != seccomp.system_arch():
        program.add_arch(wanted)
        program.remove_arch(seccomp.Arch.NATIVE)
    return program


def _export(program: Any) -> bytes:
    with open(kernel.memfd_create("filter"), "w+b", buffering=0) as file:
        program.export_bpf(file)
        file.seek(0)
        return file.read()
