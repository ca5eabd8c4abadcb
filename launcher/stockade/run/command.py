"""A command's life in a sandbox that is ready: its streams, its release, and its end."""

import signal
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from stockade.run import starting, streams
from stockade.run.context import Context
from stockade.run.launch import Sandbox
from stockade.run.prompt import Prompt
from stockade.run.supervisor import Supervisor
from stockade.sandbox.interface import Command


class Outcome(NamedTuple):
    """How a command ended."""

    status: int
    timed_out: bool
    exec_error: int  # the errno with which it failed to start, or 0
    interrupted: bool  # by Ctrl-C on a terminal


def execute(
    sandbox: Sandbox, argv: Sequence[str], run: Context, on_checked: Callable[[int], object]
) -> Outcome:
    launch, checked, terminal = sandbox.launch, sandbox.checked, sandbox.terminal
    plan = launch.plan
    if plan.policy.agent_for(argv[0]):
        from stockade.run import agents

        argv = agents.command(plan, argv)
        if not sandbox.has_credentials and (warning := agents.missing_login(plan, argv[0])):
            run.warn(warning)
    with ExitStack() as stack:
        passed = streams.for_command(launch.mounts, checked.pid, terminal, stack)
        run.log.record(starting.event(argv[0], plan.workspace, plan.policy))
        prompt = Prompt(run, terminal, stack)
        supervisor = Supervisor(checked, terminal, prompt, stack)
        on_checked(checked.pid)
        running = checked.release(Command(argv, launch.environment, plan.start, passed))
        streams.give_up(terminal)
        limit = plan.policy.time
        status = supervisor.wait(running, sandbox.helpers, limit and limit.value)
        keyed = terminal is not None and (terminal.interrupted or supervisor.got_interrupt)
        interrupted = keyed and status == 128 + signal.SIGINT
        return Outcome(status, supervisor.timed_out, running.exec_error(), interrupted)
