"""The first program in the sandbox. It becomes the command only when the launcher says so.

It runs as `python -IS -c SOURCE CHANNEL`, with an empty environment, and imports only compiled
modules before its release. The command and its environment are the token: until the launcher has
checked the boundary and sent them, the gate does not know what to run.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import errno
import marshal
import posix
import sys


def main(channel: int) -> None:
    posix.setpgid(0, 0)  # keeps the terminal's signals away from bubblewrap
    posix.write(channel, b"!")
    launcher = _socket.socket(fileno=channel)
    [(_, _, streams)] = launcher.recvmsg(1, _socket.CMSG_SPACE(16))[1]
    token = b""
    while part := posix.read(channel, 65536):
        token += part
    # Raises, and so exits, when the launcher died before it had sent everything.
    argv, programs, environment, folder, trap = marshal.loads(token)
    posix.chdir(folder)
    passed = memoryview(streams).cast("i")
    if trap:
        report_renames(trap[0], trap[1], passed[3])
    for stream, descriptor in enumerate(passed[:3]):
        posix.dup2(descriptor, stream)
    # Not one range: some builds of Python close each number in it in turn.
    for descriptor in map(int, posix.listdir("/proc/self/fd")):
        if descriptor > 2 and descriptor != channel:
            posix.closerange(descriptor, descriptor + 1)
    posix.set_inheritable(channel, False)
    for ignored_by_python in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(ignored_by_python, _signal.SIG_DFL)
    failure = errno.ENOENT
    for program in programs:
        code = execute(program, argv, environment)
        if code == errno.ENOEXEC:  # a script without #!, as execvp(3) has it
            code = execute(b"/bin/sh", [b"sh", program, *argv[1:]], environment)
        if code not in (errno.ENOENT, errno.ENOTDIR):
            failure = code
    posix.write(channel, bytes([failure]))
    posix._exit(127 if failure == errno.ENOENT else 126)


def report_renames(seccomp: int, program: bytes, helper: int) -> None:
    """A comfort of review mode, and no part of the boundary. So the run goes on without it."""
    try:
        import ctypes
    except ImportError:
        return
    steps = ctypes.create_string_buffer(program)
    header = (ctypes.c_uint64 * 2)(len(program) // 8, ctypes.addressof(steps))
    for flags in (
        8 | 32,
        8,
    ):  # a listener; since Linux 5.19, no signal ends a call that it has seen
        numbers = map(ctypes.c_long, (seccomp, 1, flags))
        if (listener := ctypes.CDLL(None).syscall(*numbers, header)) >= 0:
            rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener.to_bytes(4, sys.byteorder))
            _socket.socket(fileno=helper).sendmsg([b"!"], [rights])
            return


def execute(program: bytes, argv: list[bytes], environment: dict[bytes, bytes]) -> int:
    try:
        posix.execve(program, argv, environment)
    except OSError as error:
        return error.errno or errno.EACCES


if __name__ == "__main__":
    main(int(sys.argv[1]))
