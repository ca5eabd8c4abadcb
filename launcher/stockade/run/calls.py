"""What the launcher does for `exec`, `stop` and a started sandbox of the Python API.

Its socket lies in the run's folder, which no sandbox can see. The other side is in starters.py.
"""

import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial

from stockade.errors import StockadeError
from stockade.linux import rpc
from stockade.plan.model import Plan
from stockade.run.context import Context
from stockade.sandbox.interface import Running
from stockade.state.runs import LAUNCHER_SOCKET

_SECONDS = 2  # the command's terminal waits meanwhile


def listen(folder: str, stack: ExitStack) -> socket.socket:
    """Callers can connect from now on, and are answered once the command is released."""
    stack.callback(rpc.remove, path := f"{folder}/{LAUNCHER_SOCKET}")
    return stack.enter_context(rpc.listen(path))


class Calls:
    """`owner` has descriptors that become readable when whoever started the run lets go of it."""

    def __init__(
        self, listener: socket.socket, plan: Plan, run: Context, owner: Sequence[int]
    ) -> None:
        self._listener, self._plan, self._run, self.owner = listener, plan, run, owner
        self.descriptor = listener.fileno()

    def answer(self, running: Running, stop: Callable[[], None]) -> None:
        # A caller that goes away is no reason to end the run.
        with suppress(OSError, ValueError), ExitStack() as stack:
            commands: dict[str, Callable[..., object]] = {
                "join": self._join,
                "command": self._command,
                "variables": self._variables,
                "starter": partial(_handing, running.new_starter, stack),
                "terminal": partial(_handing, running.new_terminal, stack),
                "stop": stop,
            }
            rpc.serve(stack.enter_context(self._listener.accept()[0]), commands, _SECONDS)

    def _join(self) -> rpc.Reply:
        """Whether the policy has agents. The caller logs its commands, also in each copy."""
        return rpc.Reply(bool(self._plan.policy.agents), self._run.log.descriptors)

    def _command(self, argv: list[str]) -> list[str]:
        from stockade.run import agents

        return agents.command(self._plan, argv)

    def _variables(self, names: list[str]) -> dict[str, tuple[str, str]]:
        """Each one's verdict and rule. A credential's is `placeholder`."""
        environment = self._plan.environment
        swapped = {credential.name for credential in environment.credentials}
        decided = {name: environment.decide(name) for name in names}
        return {
            name: ("placeholder" if name in swapped else verdict, str(origin))
            for name, (verdict, origin) in decided.items()
        }


def _handing(make: Callable[[ExitStack], list[int]], stack: ExitStack) -> rpc.Reply:
    try:
        return rpc.Reply(None, make(stack))
    except ConnectionError:
        raise  # the sandbox has just ended, and a closed connection says so
    except OSError as error:
        why = error.strerror or error
        raise StockadeError(f"no further command can be started in the sandbox: {why}") from None
