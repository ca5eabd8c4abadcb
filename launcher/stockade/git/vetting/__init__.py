"""Ends a git inside before it starts on work that a mount would stop half-way.

Git takes a file that it cannot remove for an accident, and finds out only when it has changed
others. So while it waits for its config, other gits are asked what it would write.

A fork of the sandbox's init runs this, so it imports nothing else of Stockade's. It guards nothing.
The waiting git may be in an agent's own, tighter sandbox. So its program, variables and options are
never passed on, and only what the agent's own `git status` would run in that repository can run.
"""

import sys
from types import CodeType, ModuleType

MODULES = ("line", "repository", "checks", "process")  # in loading order


def serve(done: int, errors: int, modules: dict[str, CodeType], *arguments: object) -> None:
    """`done` is closed at the end. The modules come compiled, as Stockade may not be visible."""
    for name, code in modules.items():
        sys.modules[name] = module = ModuleType(name)
        exec(code, vars(module))
    module.examine(errors, *arguments)
