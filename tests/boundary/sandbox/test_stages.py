"""The type checker proves the order of the stages."""

import sys

from support import system

PROGRAM = """
from stockade.sandbox.interface import Command, Waiting

def start(sandbox: Waiting, command: Command) -> None:
    sandbox.check().release(command)
    sandbox.release(command)
"""


def test_only_a_checked_sandbox_can_be_released(user_box):
    options = ("--cache-dir=/dev/null", "--follow-imports=silent", "--config-file=/dev/null")
    source = user_box.write("program.py", PROGRAM)
    environment = {"MYPYPATH": system.REPOSITORY / "launcher"}
    done = user_box.host(sys.executable, "-m", "mypy", *options, source, env=environment, user=0)
    errors = [line for line in done.stdout.splitlines() if ": error:" in line]
    assert errors == ['program.py:6: error: "Waiting" has no attribute "release"  [attr-defined]']
