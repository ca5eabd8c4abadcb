"""Stands in for ssh, ssh-keygen and gpg inside a sandbox, where git runs it.

It asks the gateway, which trusts nothing that it says. What is not the gateway's business goes to
the real program. It runs as `python -IS FILE PROGRAM ARGUMENTS...`, with settings beside the file.
"""

import getopt
import json
import os
import socket
import sys
import threading
from contextlib import suppress
from typing import IO, Any, NoReturn

_SSH_OPTIONS = "46AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:"
_OUTPUT, _ERRORS = 1, 2  # any other frame holds the exit status


def _ask(settings: dict[str, Any], service: str, body: bytes, output: IO[bytes]) -> int:
    gateway = socket.create_connection(("127.0.0.1", settings["port"]))
    head = f"POST /.stockade/{service} HTTP/1.1\r\nHost: -\r\nContent-Length: {len(body)}\r\n\r\n"
    gateway.sendall(head.encode() + body)
    replies = gateway.makefile("rb")
    if b" 200 " not in (first := replies.readline()):
        sys.exit(first.decode(errors="replace").split(" ", 2)[-1].strip() or "Stockade is gone")
    while replies.readline().strip():
        pass
    if service == "ssh":
        threading.Thread(target=_pass_input, args=(gateway,), daemon=True).start()
    while len(frame := replies.read(5)) == 5:
        data = replies.read(int.from_bytes(frame[1:]))
        if frame[0] not in (_OUTPUT, _ERRORS):
            return data[0]
        sink = output if frame[0] == _OUTPUT else sys.stderr.buffer
        sink.write(data)
        sink.flush()
    return 255


def _pass_input(gateway: socket.socket) -> None:
    with suppress(OSError):
        while data := os.read(0, 256 * 1024):
            gateway.sendall(data)
        gateway.shutdown(socket.SHUT_WR)


def _real(*argv: str) -> NoReturn:
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        sys.exit(f"{argv[0]}: {error.strerror}")


def ssh(settings: dict[str, Any], arguments: list[str]) -> int:
    options: dict[str, str] = {}
    words: list[str] = []
    with suppress(getopt.GetoptError):
        pairs, words = getopt.getopt(arguments, _SSH_OPTIONS)
        options = dict(pairs)
    user, _, host = (words[0] if words else "").rpartition("@")
    if [host.lower(), options.get("-p", "22")] not in settings["remotes"] or "-G" in options:
        line = "${GIT_SSH:-$(git config core.sshCommand || echo ssh)}"
        _real("sh", "-c", f'eval "exec {line}" \'"$@"\'', "ssh", *arguments)
    asked = {
        "host": host.lower(),
        "port": options.get("-p", "22"),
        "user": user or options.get("-l", ""),
        "command": " ".join(words[1:]),
        "protocol": os.environ.get("GIT_PROTOCOL", ""),
    }
    return _ask(settings, "ssh", json.dumps(asked).encode(), sys.stdout.buffer)


def _is_the_key(settings: dict[str, Any], path: str) -> bool:
    """Git writes a key that its settings spell out to a file."""
    with suppress(OSError), open(path, errors="replace") as file:
        if file.read(16384).strip() == settings["key"].removeprefix("key::").strip():
            return True
    return bool(os.path.expanduser(path) == os.path.expanduser(settings["key"]))


def ssh_keygen(settings: dict[str, Any], arguments: list[str]) -> int:
    asked = arguments[:5] == ["-Y", "sign", "-n", "git", "-f"] and len(arguments) > 6
    if not asked or not _is_the_key(settings, arguments[5]):
        _real("ssh-keygen", *arguments)
    with open(arguments[-1], "rb") as payload, open(f"{arguments[-1]}.sig", "wb") as signature:
        return _ask(settings, "sign", payload.read(), signature)


def gpg(settings: dict[str, Any], arguments: list[str]) -> int:
    if "--verify" in arguments:
        return _verify(settings, arguments)
    if arguments != ["--status-fd=2", "-bsau", settings["key"]]:
        _real("gpg", *arguments)
    if not (status := _ask(settings, "sign", sys.stdin.buffer.read(), sys.stdout.buffer)):
        print("\n[GNUPG:] SIG_CREATED ", file=sys.stderr, flush=True)  # git looks for this
    return status


def _verify(settings: dict[str, Any], arguments: list[str]) -> int:
    """With the user's public key beside whichever others the sandbox has."""
    import subprocess
    import tempfile

    with tempfile.NamedTemporaryFile(suffix=".gpg") as ring:
        _ask(settings, "public-key", b"", ring)
        return subprocess.call(["gpg", "--keyring", ring.name, *arguments])


if __name__ == "__main__":
    with open(f"{os.path.dirname(__file__)}/settings.json") as stored:
        stand_in = {"ssh": ssh, "ssh-keygen": ssh_keygen, "gpg": gpg}[sys.argv[1]]
        try:
            os._exit(stand_in(json.load(stored), sys.argv[2:]))  # a thread may still wait to read
        except OSError as fault:
            sys.exit(f"{sys.argv[1]}, by way of Stockade: {fault}")
