"""Other tools' path patterns, in the only wildcards that profiles have: `*` and `**`."""

import itertools
import math
import re

_MAX_CHOICES = 64
_ESCAPE = r"\\[][?*(){}!#+|^$ \\]"
_WILDCARD = r"\?|\[[^][/]++\]|\{[^{},]*+,[^{}]*+\}"


def _parts(text: str) -> list[str]:
    """Plain text and special parts in turn."""
    return re.split(f"({_ESCAPE}|{_WILDCARD})", text)


def literal(text: str) -> str:
    """With each escaped character as itself."""
    return re.sub(_ESCAPE, lambda found: found[0][1], text)


def is_exact(text: str) -> bool:
    """Does `literal` give a pattern that means the same? Profiles cannot escape a star."""
    return all(part[0] == "\\" and part != "\\*" for part in _parts(text)[1::2])


def _choices(part: str) -> list[str]:
    if part == "\\*":
        return ["*", "/*"]  # the second, if it was typed on Windows
    if part[0] == "\\":
        return [part[1]]
    if part[0] == "{":
        return [part, *part[1:-1].split(",")]
    if re.fullmatch(r"\[\w+\]", part):
        return list(dict.fromkeys((part, *part[1:-1])))  # routes have names such as [id]
    return ["*"]


def covering(text: str) -> list[str]:
    """Patterns that together match all that this one could mean, whichever files exist."""
    if re.search(r"(?<!\\)\{[^{}]*+\{", text):  # braces within braces
        return list(dict.fromkeys(each for outer in _once(text) for each in _once(outer)))
    return _once(text)


def _once(text: str) -> list[str]:
    choices = [_choices(part) if n % 2 else [part] for n, part in enumerate(_parts(text))]
    if math.prod(map(len, choices)) > _MAX_CHOICES:
        if any(len(each) > 1 and re.match(r"\{.*/", each[0]) for each in choices):
            return [re.sub(r"[^/]*[][{?*\\].*", "*", text, count=1, flags=re.DOTALL)]
        choices = [each if len(each) == 1 else ["*"] for each in choices]
    joined = ("".join(each) for each in itertools.product(*choices))
    return [re.sub(r"(?<=[^/*])\*+|\*++(?=[^/*])", "*", each) for each in joined]
