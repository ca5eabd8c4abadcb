"""A command's life in a sandbox that is ready: its streams, its release, and its end."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from stockade.run import jobs, streams
from stockade.run.calls import Calls
from stockade.run.context import Context
from stockade.run.launch import Sandbox
from stockade.run.prompt import Prompt
from stockade.run.supervisor import Supervisor
from stockade.sandbox.interface import Command
from stockade.state.events import Start
from stockade.typed import NamedTuple


class Outcome(NamedTuple):
    """How a command ended."""

    status: int
    timed_out: bool
    exec_error: int  # the errno with which it failed to start, or 0
    interrupted: bool  # by Ctrl-C on a terminal
    stopped: bool = False  # by `stockade stop`


def execute(
    argv: Sequence[str],
    start: Start,
    sandbox: Sandbox,
    run: Context,
    calls: Calls,
    on_checked: Callable[[int], object],
) -> Outcome:
    launch, checked, terminal = sandbox.launch, sandbox.checked, sandbox.terminal
    plan, program = launch.plan, start.program
    if argv and plan.policy.agent_for(program):
        from stockade.run import agents

        argv = agents.command(plan, argv)
        if not sandbox.has_credentials and (warning := agents.missing_login(plan, program)):
            run.warn(warning)
    with ExitStack() as stack:
        if argv:
            passed = streams.for_command(launch.mounts, checked.pid, terminal, stack)
        else:
            passed = streams.none(checked.pid)
        run.log.record(start)
        prompt = Prompt(run, terminal, stack)
        # A paused command could not act on a signal.
        control = jobs.JobControl(checked, terminal, stack, prompt.dismiss)
        on_checked(checked.pid)
        supervisor = Supervisor(
            checked, plan.policy.time and plan.policy.time.value, control, prompt
        )
        running = checked.release(Command(argv, launch.environment, plan.start, passed))
        jobs.give_up_streams(terminal)
        status = supervisor.wait(running, sandbox.helpers, calls)
        interrupted, error = control.interrupted(status), running.exec_error()
        return Outcome(status, supervisor.timed_out, error, interrupted, supervisor.stopped)
