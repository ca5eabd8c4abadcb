"""Denials in another tool's settings that would deny nothing, and so refuse the run."""

import re

from stockade.policy.document import Node, Repeat, as_data

# Claude Code consults only Read and Edit. A denial under another tool's name is kept all the same.
DENIALS = {"Read": "deny"} | dict.fromkeys(
    ("Edit", "Write", "MultiEdit", "NotebookEdit"), "protect"
)
_RESTRICTING = {
    "deny": "permissions.deny",
    "denyread": "filesystem.denyRead",
    "denywrite": "filesystem.denyWrite",
    "denieddomains": "network.deniedDomains",
}


def refuse_lost_denial(node: Node, depth: int = 0) -> None:
    """A list of denials under a key that is misspelled or out of place would be passed over."""
    key = node.name.rpartition(".")[2]
    if node.name == "autoMode":
        return  # its lists are sentences for a model to judge by
    letters = re.sub(r"[^a-z]", "", key.lower())
    meant = next((name for word, name in _RESTRICTING.items() if letters.endswith(word)), None)
    if meant and isinstance(node.value, list) and node.value and not re.match(r"(//|_) ?\w+$", key):
        hint = f"write it as {meant}" + ", inside sandbox for Claude Code" * (meant[0] != "p")
        raise node.error(f"the denials under '{node.name}' would not apply", hint)
    for inner in node.fields().values() if isinstance(node.value, dict) and depth < 2 else ():
        refuse_lost_denial(inner, depth + 1)


def refuse_misspelled_rule(item: Node) -> None:
    text = item.text().strip()
    tools = {name.lower(): name for name in (*DENIALS, "WebFetch")}
    shape = re.fullmatch(r"(?s)([\w*:.-]+)(?:\((.*)\))?", text)
    if text.startswith(("// ", "# ")) and "(" not in text:
        return  # a comment, as JSON can have one
    several = re.search(rf"\)[\s,;]*+({'|'.join(tools.values())})\(", text)
    command = re.match(r"(Bash)\(|(mcp)__|([a-z]+) [^(]", text)
    if command and command[3] not in tools and not several:
        return  # spelled rightly, it would have no equivalent either
    if not shape or (shape[2] is None and "." in text):
        hint = "write one such as Read(./secrets/**), in straight quotes"
    elif several:
        hint = "write each rule as a string of its own"
    elif tools.get(shape[1].lower(), shape[1]) != shape[1]:
        hint = f"write {tools[shape[1].lower()]}{text.removeprefix(shape[1])}"
    elif shape[1] == "WebFetch" and shape[2] not in (None, "*") and shape[2][:7] != "domain:":
        hint = "write WebFetch(domain:HOST)"
    else:
        return
    raise item.error(f"'{text}' would deny nothing", hint)


def refuse_overwritten(repeat: Repeat, source: str) -> None:
    """JSON keeps the last value of a key, and the tools themselves say nothing of it."""
    key, _, (earlier, _), _ = repeat
    if re.search(
        r"'(deny|denyRead|denyWrite|denied\w+|envVars|files)': \[[^]]",
        repr({key: as_data(earlier)}),
    ):
        raise repeat.error(source)
