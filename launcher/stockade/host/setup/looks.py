"""Tells a secret from a setting by its name and its look. In doubt, a value is a secret."""

import os
import re

from stockade import lazy

_WORDS = r"token|secret|passw(or)?d|pass|pwd|api.?key|authorization|credentials?|cookie"
_KEY = lazy.expression(r"(?i)(token|secret|password|api.?key|authorization|headers|^env)$")
_VARIABLE = lazy.expression(rf"(?i)({_WORDS}|key|auth|session|(^|[-_])(pat|dsn|pin))($|[-_])")
# What follows these in a command is a secret, unless it is a variable or a path.
_INTRODUCED = lazy.expression(
    rf"(?i)(?:(?<![\w-])--?[\w-]{{0,40}}(?:{_WORDS})[= \0]|(?:{_WORDS}|_key)="
    rf"|(?:(?:{_WORDS})['\"]?:|bearer|basic)[ \0]*(?=[^\s\0]{{0,99}}\d)"
    r"|[ \0](?:-u|--user)[ \0]['\"]?[a-z][\w@.-]*:)['\"]?(?P<value>[^\s\0'\"]{4,})"
)
_URL = lazy.expression(r"(?i)\b[a-z][a-z+]{1,20}://([^/\s\0@]*@)?[^/\s\0'\"?#]*")
_REFERENCE = lazy.expression(r"\$\{(\w+)(?::-[^}]*)?\}|\$([A-Za-z_]\w*)|\{env:(\w+)\}")
_CHECKSUM = lazy.expression(r"(sha256:|[@#])[0-9a-f]{40,64}\b")


def secret_key(key: str) -> bool:
    """For a key of a settings file, whose value is dropped whatever it is."""
    return bool(_KEY.search(key))


def secret_name(variable: str) -> bool:
    return bool(_VARIABLE.search(re.sub("(?<=[a-z])(?=[A-Z])", "_", variable)))


def references(text: str) -> list[str]:
    """The variables that an agent would fill in."""
    return ["".join(groups) for groups in _REFERENCE.findall(text)]


def urls(text: str) -> list[str]:
    """Up to the port, and without a log-in."""
    return [without_login(found[0]) for found in _URL.finditer(text)]


def without_login(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def _is_path(text: str) -> bool:
    return text.startswith(("/", "~/")) and os.path.lexists(os.path.expanduser(text))


def _has_login(text: str) -> bool:
    logins = (found[1] or "" for found in _URL.finditer(text))
    return any(":" in login or _has_noise(login, 8) for login in logins)


def _has_noise(text: str, shortest: int) -> bool:
    """Is there a run of letters and digits that no person would type?"""
    for run in re.findall(rf"[A-Za-z0-9]{{{shortest},}}", _URL.sub(" ", text)):
        mixed = not run.isalpha() and not run.isdigit()
        if mixed or len(run) > 30 or len(re.findall("[a-z][A-Z]", run)) > len(run) / 5 + 1:
            return True
    return False


def secret_value(name: str, value: str) -> bool:
    """For a variable or a header."""
    rest = _REFERENCE.sub(lambda found: found[0].partition(":-")[2][:-1], value)
    if rest.strip().lower() in ("", "bearer", "token", "basic", "true", "false", "0", "1"):
        return False
    if all(map(_is_path, value.split(":"))):
        return False
    if secret_name(name) and urls(rest) != [rest.rstrip("/")]:
        return True
    return _has_noise(rest, 5) or in_command(rest)


def in_command(text: str) -> bool:
    """For a command line or a URL. A NUL may part its words."""
    if _has_login(_REFERENCE.sub("", text).replace(":@", "@")):
        return True
    for value in (found["value"] for found in _INTRODUCED.finditer(text)):
        if value[0] not in "$-{`" and value not in ("true", "false") and not _is_path(value):
            return True
    words = (word for word in re.split(r"[\s\0'\"]", _CHECKSUM.sub("", text)) if not _is_path(word))
    keyed = re.search(
        r"(?i)[?&]key=\w|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", rest := " ".join(words)
    )
    return bool(keyed) or _has_noise(rest, 20)
