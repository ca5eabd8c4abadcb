"""A process inside the sandbox that starts further commands, one at a time.

Init forks it, so it has the sandbox's mounts, filters and limits by inheritance. It is within the
agent's reach: it holds nothing that the sandbox lacks, and what it answers is only a claim.

It is sent in as compiled code, and so imports nothing of Stockade's. Requests come over a socket,
each a length and a marshalled tuple. Answers go into a pipe, which cannot carry descriptors out.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import errno
import marshal
import posix
import select
import sys

TYPE_CHECKING = False  # typing would take longer to import than all the rest
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

# An answer is one of these bytes, and a number in four more.
STARTED = 1
NO_FOLDER = 2  # an errno
NO_PROGRAM = 3  # an errno
STOPPED = 4  # the signal
EXITED = 5  # the status. The starter is free again.
EXITED_LEAVING = 6  # the status. Processes that it started go on, and can still be killed.
READY = 7  # its own pid, which names the session of its commands
OUT_OF_MEMORY = 8  # how many processes a virtual machine's kernel has killed
BY_LINE = 9  # whether a guest's terminal edits lines. It goes no further than the proxy.
ANSWER_BYTES = 5

_SET_NAME, _SET_CHILD_SUBREAPER = 15, 36
_ABSENT = (errno.ENOENT, errno.ENOTDIR)
_HEEDED = {_signal.SIGCHLD, _signal.SIGTERM}
_kinds: "list[Any]" = []  # of `libc`


def send(
    peer: _socket.socket, request: "tuple[Any, ...]", descriptors: "Sequence[int]" = ()
) -> None:
    data = marshal.dumps(request)
    data = len(data).to_bytes(4) + data
    rights = b"".join(number.to_bytes(4, sys.byteorder) for number in descriptors)
    passed = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)] * bool(rights)
    if rest := data[peer.sendmsg([data], passed, _socket.MSG_NOSIGNAL) :]:
        peer.sendall(rest, _socket.MSG_NOSIGNAL)


def receive(peer: _socket.socket) -> "tuple[tuple[Any, ...], list[int]]":
    """A request, with its descriptors. It is empty once the caller has gone."""
    flags = _socket.MSG_CMSG_CLOEXEC | _socket.MSG_WAITALL
    length, passed, _, _ = peer.recvmsg(4, _socket.CMSG_SPACE(16), flags)
    data = b""
    while (missing := int.from_bytes(length) - len(data)) and (part := peer.recv(missing)):
        data += part
    descriptors = list(memoryview(passed[0][2]).cast("i")) if passed else []
    return marshal.loads(data) if data and not missing else (), descriptors


def serve(
    requests: int,
    answers: int,
    environment: dict[bytes, bytes],
    folder: bytes,
    oom_score: bytes = b"",
    ignored: "Sequence[int]" = (),
) -> None:
    """Its commands start with those signals ignored."""
    for descriptor in map(int, posix.listdir("/proc/self/fd")):
        if descriptor > 2 and descriptor not in (requests, answers):
            posix.closerange(descriptor, descriptor + 1)
    posix.setsid()
    _stand_apart()
    starter = _Starter(requests, answers, environment, folder, oom_score)
    for number in {*ignored} - _HEEDED:
        _signal.signal(number, _signal.SIG_IGN)
    starter.serve()


def libc(name: str, *arguments: int | bytes) -> int:
    """Calls a function of the C library. ctypes itself is slow to import."""
    if not _kinds:
        import _ctypes

        flags = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_USE_ERRNO
        word = type("Word", (_ctypes._SimpleCData,), {"_type_": "l"})
        function = type("Function", (_ctypes.CFuncPtr,), {"_flags_": flags})
        _kinds.extend((_ctypes, word, function))
    c, word, function = _kinds
    words = (word(each) if isinstance(each, int) else each for each in (*arguments, 0, 0, 0, 0))
    c.set_errno(0)
    result: int = function(c.dlsym(c.dlopen(None), name))(*words)
    if result == -1 and c.get_errno():
        raise OSError(c.get_errno(), posix.strerror(c.get_errno()))
    return result


def _stand_apart() -> None:
    """Orphans stay below it, so a whole tree can be found. And `pkill -f python` misses it."""
    libc("prctl", _SET_CHILD_SUBREAPER, 1)
    libc("prctl", _SET_NAME, name := b"stockade-exec")
    start, end = map(int, _stat("self")[45:47])
    if start:  # gVisor does not say
        libc("strncpy", start, name, end - start)


def _swap_oom_score(new: bytes) -> bytes:
    """Returns the old one. It only decides who is killed for memory, so a failure is borne."""
    try:
        with open("/proc/self/oom_score_adj", "r+b", buffering=0) as file:
            if (old := file.read()) != new and new:
                file.write(new)
            return old
    except OSError:
        return b""


def _stat(process: str) -> list[bytes]:
    """The state, the parent, the group and the session come first."""
    with open(f"/proc/{process}/stat", "rb", buffering=0) as file:
        return file.read().rpartition(b")")[2].split()


def _kill(pid: int, number: int) -> None:
    try:  # noqa: SIM105
        posix.kill(pid, number)
    except ProcessLookupError:
        pass


def processes() -> dict[int, list[bytes]]:
    found = {}
    for name in filter(str.isdigit, posix.listdir("/proc")):
        try:
            found[int(name)] = _stat(name)
        except OSError:
            continue  # it has just ended
    return {pid: fields for pid, fields in found.items() if fields}


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for pid, fields in processes().items():
        children.setdefault(int(fields[1]), []).append(pid)
    family = [posix.getpid()]
    for pid in family:
        family += children.pop(pid, ())
    return family[1:]


class _Starter:
    def __init__(
        self,
        requests: int,
        answers: int,
        environment: dict[bytes, bytes],
        folder: bytes,
        oom_score: bytes,
    ) -> None:
        self._oom_score = oom_score  # of commands, which are to be killed before the starter
        self._requests, self._answers = _socket.socket(fileno=requests), answers
        self._environment, self._folder = environment, folder
        self._command = 0  # while it runs
        self._terminal: int | None = None
        self._retiring = False
        self._woken, wake = posix.pipe2(posix.O_NONBLOCK | posix.O_CLOEXEC)
        for descriptor in (requests, answers):
            posix.set_inheritable(descriptor, False)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, _signal.valid_signals() - _HEEDED)
        _signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in _signal.valid_signals() - {_signal.SIGKILL, _signal.SIGSTOP}:
            _signal.signal(number, (lambda *_: None) if number in _HEEDED else _signal.SIG_DFL)

    def serve(self) -> None:
        self._answer(READY, posix.getpid())
        while self._command or not self._retiring:
            ready = select.select([self._requests.fileno(), self._woken], [], [])[0]
            if self._woken in ready:
                self._retiring |= _signal.SIGTERM in posix.read(self._woken, 4096)
                self._reap(posix.WNOHANG)
            if self._requests.fileno() in ready and not self._obey():
                return

    def _answer(self, kind: int, number: int) -> None:
        try:  # noqa: SIM105
            posix.write(self._answers, bytes([kind]) + number.to_bytes(4))
        except BrokenPipeError:
            pass  # the socket tells of that too

    def _obey(self) -> bool:
        request, streams = receive(self._requests)
        # A caller that has gone takes its command along, but not what that has left behind.
        match request or ("kill" if self._command else "leave",):
            case ["start", *details]:
                self._start(streams, *details)
            case ["signal", number, to_group] if self._command:
                _kill(-self._command if to_group else self._command, number)
            case ["signal front", number] if self._command and self._terminal is not None:
                if (group := posix.tcgetpgrp(self._terminal)) > 1:
                    _kill(-group, number)
            case ["foreground"] if self._command and self._terminal is not None:
                posix.tcsetpgrp(self._terminal, self._command)
            case ["kill session", session]:
                for fields in processes().values():
                    if int(fields[3]) == session:
                        _kill(-int(fields[2]), _signal.SIGKILL)
                self._answer(EXITED, 0)
            case ["kill"]:
                while doomed := _descendants():
                    for pid in doomed:
                        _kill(pid, _signal.SIGKILL)
                    self._reap(0)
                return False
            case ["leave"]:
                return False
        return True

    def _reap(self, waiting: int) -> None:
        status, kind = None, EXITED_LEAVING
        try:
            while (child := posix.waitpid(-1, waiting | posix.WUNTRACED))[0]:
                waiting = posix.WNOHANG
                if child[0] == self._command and posix.WIFSTOPPED(child[1]):
                    self._answer(STOPPED, posix.WSTOPSIG(child[1]))
                elif child[0] == self._command:
                    self._command, status = 0, posix.waitstatus_to_exitcode(child[1])
        except ChildProcessError:
            kind = EXITED
        if status is not None:
            self._answer(kind, status if status >= 0 else 128 - status)

    def _start(
        self,
        passed: list[int],
        job: str,
        argv: list[bytes],
        variables: dict[bytes, bytes],
        folder: bytes,
        places: list[int | None],
        front: bool,
    ) -> None:
        """`places` says which of the passed descriptors each stream, and the terminal, is."""
        *streams, self._terminal = (None if n is None else passed[n] for n in places)
        moves = [(posix.POSIX_SPAWN_DUP2, d, n) for n, d in enumerate(streams) if d is not None]
        failure, own_score = NO_FOLDER, _swap_oom_score(self._oom_score)
        try:
            posix.chdir(folder if folder.startswith(b"/") else self._folder + b"/" + folder)
            failure = NO_PROGRAM
            if job in ("run", "quiet run"):
                self._command = self._run(argv, self._environment | variables, moves, front)
            else:
                self._command = _copy(job, argv[0], passed[0])
            self._answer(STARTED, 0)
        except OSError as error:
            if failure == NO_PROGRAM and job == "run" and streams[2] is not None:
                why = "not found inside the sandbox" if error.errno in _ABSENT else error.strerror
                name = ascii(argv[0].decode(errors="replace"))[1:-1][:200]
                posix.write(streams[2], f"stockade: {name}: {why}\n".encode())
            self._answer(failure, error.errno or errno.EINVAL)
        _swap_oom_score(own_score)
        for descriptor in passed:
            if descriptor != self._terminal:
                posix.close(descriptor)

    def _run(
        self,
        argv: list[bytes],
        environment: dict[bytes, bytes],
        moves: list[tuple[int, int, int]],
        front: bool,
    ) -> int:
        def spawn(program: bytes, words: list[bytes]) -> int:
            if self._terminal is not None:
                return _spawn_on(self._terminal, front, program, words, environment, moves)
            return posix.posix_spawn(
                program, words, environment, file_actions=moves, setpgroup=0, setsigmask=()
            )

        search = environment.get(b"PATH", b"/bin:/usr/bin").split(b":")
        programs = [argv[0]] if b"/" in argv[0] else [(f or b".") + b"/" + argv[0] for f in search]
        failure: OSError = FileNotFoundError(errno.ENOENT, "")
        for program in programs if argv[0] else ():
            try:
                if posix.access(program, posix.F_OK):
                    return spawn(program, argv)
            except OSError as error:
                if error.errno == errno.ENOEXEC:  # a script without #!, as execvp(3) has it
                    return spawn(b"/bin/sh", [b"sh", program, *argv[1:]])
                failure = failure if error.errno in _ABSENT else error
        raise failure


def _spawn_on(
    terminal: int,
    front: bool,
    program: bytes,
    argv: list[bytes],
    environment: dict[bytes, bytes],
    moves: list[tuple[int, int, int]],
) -> int:
    """The starter leads the session: a group with no parent in it could not be stopped."""
    import fcntl
    import termios

    fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    report, reporting = posix.pipe()
    if not (pid := posix.fork()):
        try:
            posix.setpgid(0, 0)
            if front:
                posix.tcsetpgrp(terminal, posix.getpid())
            for _, descriptor, stream in moves:
                posix.dup2(descriptor, stream)
            _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
            posix.execve(program, argv, environment)
        except OSError as error:
            posix.write(reporting, bytes([error.errno or errno.EACCES]))
        finally:
            posix._exit(126)
    posix.close(reporting)
    failure = posix.read(report, 1)
    posix.close(report)
    if failure:
        posix.waitpid(pid, 0)
        raise OSError(failure[0], posix.strerror(failure[0]))
    return pid


def _copy(job: str, path: bytes, pipe: int) -> int:
    """Forks a process that reads or writes a file through the pipe. Its status is an errno."""
    if pid := posix.fork():
        return pid
    status = errno.EIO
    try:
        for end in range(1, len(path)) if job == "write" else ():
            try:
                if path[end] == ord("/"):
                    posix.mkdir(path[:end])
            except FileExistsError:
                continue
        flags = posix.O_RDONLY if job == "read" else posix.O_WRONLY | posix.O_CREAT | posix.O_TRUNC
        file = posix.open(path, flags | posix.O_NONBLOCK | posix.O_NOCTTY, 0o666)
        source, sink = (file, pipe) if job == "read" else (pipe, file)
        while data := posix.read(source, 1 << 16):
            while data:
                data = data[posix.write(sink, data) :]
        posix.close(file)
        status = 0
    except OSError as error:
        status = error.errno or status
    finally:
        posix._exit(status)
