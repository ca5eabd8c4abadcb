"""JSON from a sandbox or a server, read within a thread's small stack.

Python 3.13 follows 10,000 levels before it gives up, and by then the process has crashed.
"""

import json
import re
from itertools import accumulate

from stockade.typed import Any

MAX_DEPTH = 200
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


def loads(data: bytes | str, **options: Any) -> Any:
    """As `json.loads`, for UTF-8 alone. What is nested too deeply is a ValueError."""
    text = data if isinstance(data, str) else data.decode("utf-8-sig")
    brackets = re.findall(r"[][{}]", _STRING.sub("", text))
    if max(accumulate(1 if each in "[{" else -1 for each in brackets), default=0) > MAX_DEPTH:
        raise ValueError(f"its JSON is nested more than {MAX_DEPTH} levels deep")
    return json.loads(text, **options)
