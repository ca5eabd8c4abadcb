"""What a fork of the sandbox's init runs to become one of a tier's processes. Sent in as code."""

import _signal  # type: ignore[import-not-found]
import posix
import sys


def serve(requests: int, answers: int, job: str, *arguments: object) -> None:
    _signal.set_wakeup_fd(-1)
    for descriptor in map(int, posix.listdir("/proc/self/fd")):
        if descriptor > 2 and descriptor not in (requests, answers):
            posix.closerange(descriptor, descriptor + 1)
    posix.setsid()
    sys.path.append("/run/stockade")
    if job == "proxy":
        __import__("inside.proxy").proxy.serve(requests, answers, *arguments)
        return
    for stream in (1, 2):
        posix.dup2(answers, stream)
    posix.close(answers)
    posix.close(requests)
    if job == "ports":
        __import__("inside.ports").ports.outside(*arguments)
    else:
        posix.execve(job, [job, *map(str, arguments)], {})
