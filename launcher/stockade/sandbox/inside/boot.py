"""Loads this package, as a guest's init, or in a fork of the sandbox's that becomes a helper."""

import _signal  # type: ignore[import-not-found]
import posix
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any


def _load(modules: "dict[str, CodeType]") -> None:
    for name, code in modules.items():
        module = sys.modules[f"inside{name}"] = type(sys)(f"inside{name}")
        module.__package__ = "inside"
        exec(code, vars(module))


def serve(
    requests: int, answers: int, modules: "dict[str, CodeType]", job: str, *arguments: "Any"
) -> None:
    """The job is `proxy`, `ports` or `kernel`."""
    _signal.set_wakeup_fd(-1)
    for descriptor in map(int, posix.listdir("/proc/self/fd")):
        if descriptor > 2 and descriptor not in (requests, answers):
            posix.closerange(descriptor, descriptor + 1)
    posix.setsid()
    _load(modules)
    if job == "proxy":
        sys.modules["inside.proxy"].serve(requests, answers, *arguments)
        return
    for stream in (1, 2):
        posix.dup2(answers, stream)
    posix.close(answers)
    if job == "ports":
        sys.modules["inside.ports"].outside(requests, *arguments)
        return
    try:
        sys.modules["inside.kernel"].become(requests, *arguments)
    except OSError as error:
        posix.write(2, f"{error}\n".encode(errors="replace"))


if __name__ == "__main__":
    _, modules, settings = globals()["bundle"]
    _load(modules)
    sys.modules["inside.guest"].main(settings)
