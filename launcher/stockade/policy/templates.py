"""Text in which `${NAME}` stands for an environment variable."""

import re
from collections.abc import Callable, Mapping

from stockade.errors import StockadeError


def fill(
    text: str, environ: Mapping[str, str], error: Callable[[str, str], StockadeError], empty: bool
) -> str | None:
    """Fill in `${NAME}`, or return None where `${NAME?}` drops the entry.

    An empty variable counts as unset, unless `empty`: `${ROOT}/bin` must not turn into `/bin`.
    `error` takes a message and a hint.
    """
    if "${" not in text:
        return text
    parts = re.split(r"(\$\$\{|\$\{[^}]*\}?)", text)
    for position in range(1, len(parts), 2):
        if parts[position] == "$${":
            parts[position] = "${"
            continue
        variable = re.fullmatch(r"\$\{([A-Za-z_]\w*)(\??)\}", parts[position])
        if not variable:
            raise error(
                f"'{parts[position]}' is not a variable",
                "write ${NAME} or ${NAME?}, or $${ for the characters themselves",
            )
        name, optional = variable.groups()
        value = environ.get(name)
        if value is None or not (value or empty):
            if optional:
                return None
            raise error(
                f"the variable {name} is not set",
                f"set it, or write ${{{name}?}} to drop this entry when it is not",
            )
        parts[position] = value
    return "".join(parts)
