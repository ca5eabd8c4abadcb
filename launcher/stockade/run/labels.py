"""Says what a run was in a few words, without any that could be a secret."""

import os
import re
from collections.abc import Sequence

_MAX_WORDS = 8
_VERBS = {
    *("add", "build", "check", "ci", "clean", "commit", "exec", "fetch", "format", "install"),
    *(
        "lint",
        "pull",
        "push",
        "resume",
        "run",
        "serve",
        "start",
        "status",
        "sync",
        "test",
        "update",
    ),
}


def of(argv: Sequence[str], folder: str) -> str:
    """The program, its options' names, common verbs and the names of files. The rest is dots."""
    if not (words := list(argv)):
        return "(idle)"
    if words[:-1] == ["/bin/sh", "-c", "--"]:
        return " ".join(["sh -c", *_kept(words[3].split(), folder, programs=True)])
    return " ".join([os.path.basename(words[0]), *_kept(words[1:], folder, programs=False)])


def _kept(words: list[str], folder: str, *, programs: bool) -> list[str]:
    kept: list[str] = []
    for number, word in enumerate(words[:_MAX_WORDS]):
        places = os.get_exec_path() if programs and not number else ()
        files = (os.path.join(each, word) for each in (folder, *places))
        # A single dash may be followed by a value, as in -pSECRET.
        option = re.fullmatch(r"(--[a-z][a-z-]{1,30})(?:=.*)?|(-[A-Za-z])", word, re.DOTALL)
        value = number and re.search(r"(?i)^-.*(pass|token|key|secret)[^=]*$", words[number - 1])
        if value or not (option or word in _VERBS or (word and any(map(os.path.lexists, files)))):
            kept += ["..."] * (kept[-1:] != ["..."])
        else:
            kept.append(option[1] or option[2] if option else word)
    return kept + ["..."] * (len(words) > _MAX_WORDS and kept[-1] != "...")
