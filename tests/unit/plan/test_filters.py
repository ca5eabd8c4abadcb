"""Runs the compiled BPF for both architectures, since a machine can execute only its own."""

import errno
import struct

import pytest

from stockade.linux import libseccomp
from stockade.plan.seccomp import compile_for

ALLOW, KILL, ERRNO = 0x7FFF0000, 0x80000000, 0x50000


def execute(program, data):
    counter = value = 0
    while True:
        code, yes, no, constant = struct.unpack_from("HBBI", program, 8 * counter)
        counter += 1
        if code == 0x06:
            return constant
        if code == 0x20:
            [value] = struct.unpack_from("I", data, constant)
        elif code == 0x54:
            value &= constant
        elif code == 0x05:
            counter += constant
        else:
            tests = {0x15: value == constant, 0x25: value > constant, 0x35: value >= constant}
            counter += yes if tests[code] else no


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
@pytest.mark.parametrize("name", ["strict", "default", "nested"])
def test_policies_on_both_architectures(load, machine, name):
    seccomp = libseccomp.binding()
    architecture = getattr(seccomp.Arch, machine.upper())
    allowlist, refusals = compile_for(load(f"seccomp: {name}").seccomp.value, machine)

    def answer(call, *arguments, abi=architecture):
        number = seccomp.resolve_syscall(architecture, call) if isinstance(call, str) else call
        data = struct.pack("IIQ6Q", number, abi, 0, *(*arguments, 0, 0, 0, 0, 0, 0)[:6])
        refusal = execute(refusals, data)
        return execute(allowlist, data) if refusal == ALLOW else refusal

    refused = ERRNO | errno.EPERM
    assert answer("openat") == answer("ioctl", 0, 0x5401) == answer("clone", 17) == ALLOW
    assert answer("clone3") == answer(999) == ERRNO | errno.ENOSYS
    assert answer("bpf") == answer("ioctl", 0, 0x5412 | 1 << 32) == refused
    assert [family for family in range(1, 64) if answer("socket", family) == ALLOW] == [
        1,
        2,
        10,
        16,
    ]
    assert answer("ptrace") == (refused if name == "strict" else ALLOW)
    assert (
        answer("mount") == answer("clone", 0x10000011) == (ALLOW if name == "nested" else refused)
    )
    assert answer("openat", abi=seccomp.Arch.X86) == answer("openat", abi=seccomp.Arch.ARM) == KILL
