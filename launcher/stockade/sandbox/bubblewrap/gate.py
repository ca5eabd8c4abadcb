"""The first program in the sandbox. It forks into the sandbox's init, and the gate.

It is sent in as compiled code, and runs under `python -IS` with an empty environment and the
arguments `CHANNEL [SECCOMP FILTER]`. The command and its environment are the token: until the
launcher has checked the boundary and sent them, the gate does not know what to run. Init forks a
starter whenever the launcher asks for one. As pid 1 it outlives any `kill` from inside.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import errno
import marshal
import posix
import sys


def main(channel: int, trap: list[str]) -> None:
    # Not one range: some builds of Python close each number in it in turn.
    for descriptor in map(int, posix.listdir("/proc/self/fd")):
        if descriptor > 2 and descriptor != channel:
            posix.closerange(descriptor, descriptor + 1)
    # Made here, since a socket tells of the network namespace that it was made in.
    control, launchers = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    handed = [launchers.detach(), *(report_renames(*trap) if trap else ())]
    errors, null = posix.dup(2), posix.open("/dev/null", posix.O_RDWR)
    for stream in range(3):
        posix.dup2(null, stream)
    posix.close(null)
    tidy, tidying = posix.pipe()
    if command := posix.fork():
        for descriptor in (channel, errors, *handed, tidy, tidying):
            posix.close(descriptor)
        init(command, control)
    posix.dup2(errors, 2)
    posix.close(tidying)
    posix.read(tidy, 1)  # only now does init hold nothing of the host's
    gate(channel, handed)


def gate(channel: int, handed: list[int]) -> None:
    posix.setpgid(0, 0)  # keeps the terminal's signals away from bubblewrap
    launcher = _socket.socket(fileno=channel)
    rights = b"".join(descriptor.to_bytes(4, sys.byteorder) for descriptor in handed)
    launcher.sendmsg([b"!"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
    [(_, _, streams)] = launcher.recvmsg(1, _socket.CMSG_SPACE(12), _socket.MSG_CMSG_CLOEXEC)[1]
    token = b""
    while part := posix.read(channel, 65536):
        token += part
    # Raises, and so exits, when the launcher died before it had sent everything.
    argv, programs, environment, folder = marshal.loads(token)
    posix.chdir(folder)
    for stream, descriptor in enumerate(memoryview(streams).cast("i")):
        posix.dup2(descriptor, stream)
    for descriptor in (channel, *handed):
        posix.set_inheritable(descriptor, False)
    for ignored_by_python in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(ignored_by_python, _signal.SIG_DFL)
    failure = errno.ENOENT if argv else 0
    for program in programs:
        code = execute(program, argv, environment)
        if code == errno.ENOEXEC:  # a script without #!, as execvp(3) has it
            code = execute(b"/bin/sh", [b"sh", program, *argv[1:]], environment)
        if code not in (errno.ENOENT, errno.ENOTDIR):
            failure = code
    posix.write(channel, bytes([failure]))
    posix._exit(127 if failure == errno.ENOENT else 126)


def init(command: int, control: _socket.socket) -> None:
    """Ends with the command's status, unless it was told that the sandbox is an idle one."""
    import select

    posix.write(name := posix.open("/proc/self/comm", posix.O_WRONLY), b"stockade-init")
    posix.close(name)
    woken, wake = posix.pipe2(posix.O_NONBLOCK | posix.O_CLOEXEC)
    _signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)  # pid 1 gets only signals that it handles
    _signal.signal(_signal.SIGCHLD, lambda *_: None)
    status, alone, order = None, False, b""
    while True:
        try:
            while (child := posix.waitpid(-1, posix.WNOHANG))[0]:
                if child[0] == command and status is None:
                    status = posix.waitstatus_to_exitcode(child[1])
            alone = False
        except ChildProcessError:
            alone = True
        while select.select([control], [], [], 0)[0]:
            message, passed, _, _ = control.recvmsg(16, _socket.CMSG_SPACE(12))
            if passed:
                fork_starter(list(memoryview(passed[0][2]).cast("i")))
            elif (order := message) == b"end" and not alone:
                posix.kill(-1, _signal.SIGTERM)
                posix.kill(-1, _signal.SIGCONT)
            elif not message:
                posix._exit(125)
        if order == b"end" and alone:
            posix._exit(128 + _signal.SIGTERM)
        if status is not None and not order:
            posix._exit(status if status >= 0 else 128 - status)
        if woken in select.select([control.fileno(), woken], [], [])[0]:
            posix.read(woken, 4096)


def fork_starter(descriptors: list[int]) -> None:
    try:
        if not posix.fork():
            try:
                code, *arguments = marshal.loads(posix.read(descriptors[0], 1 << 24))
                exec(code, module := {"__name__": "starter"})
                module["serve"](*descriptors[1:], *arguments)  # type: ignore[operator]
            finally:
                posix._exit(0)
    except OSError:
        pass  # at the limit on processes; the caller finds its pipe closed
    for descriptor in descriptors:
        posix.close(descriptor)


def report_renames(seccomp: str, text: str) -> list[int]:
    """A comfort of review mode, and no part of the boundary. So the run goes on without it."""
    try:
        import ctypes
    except ImportError:
        return []
    steps = ctypes.create_string_buffer(program := bytes.fromhex(text))
    header = (ctypes.c_uint64 * 2)(len(program) // 8, ctypes.addressof(steps))
    # 8 asks for a listener. Since Linux 5.19, 32 lets no signal end a call that it has seen.
    for flags in (8 | 32, 8):
        numbers = map(ctypes.c_long, (int(seccomp), 1, flags))
        if (listener := ctypes.CDLL(None).syscall(*numbers, header)) >= 0:
            return [listener]
    return []


def execute(program: bytes, argv: list[bytes], environment: dict[bytes, bytes]) -> int:
    try:
        posix.execve(program, argv, environment)
    except OSError as error:
        return error.errno or errno.EACCES


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
