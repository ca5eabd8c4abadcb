"""The `agent` key, which only built-in profiles have: what an agent needs beyond rules."""

from stockade.policy import values
from stockade.policy.document import Node, as_data
from stockade.policy.model import Agent, Carried

_KEYS = ("carry", "settings", "project_folders", "login", "own_sandbox")
_OWN_SANDBOX = ("files", "on_if", "off_by", "refuse")


def parse(node: Node, home: str) -> Agent:
    fields = node.fields(_KEYS)
    own = fields["own_sandbox"].fields(_OWN_SANDBOX) if "own_sandbox" in fields else {}

    def paths(entries: Node | None) -> tuple[str, ...]:
        found = (values.file_path(item, "/", home) for item in (entries.items() if entries else ()))
        return tuple(filter(None, found))

    def words(entries: Node | None) -> tuple[str, ...]:
        return tuple(item.text() for item in entries.items()) if entries else ()

    settings = []
    for item in fields["settings"].items() if "settings" in fields else ():
        parts = item.fields(("file", "drop", "set", "unless_nested"))
        changes = [as_data(parts[k].value if k in parts else {}) for k in ("set", "unless_nested")]
        settings.append(Carried(paths(parts["file"])[0], words(parts.get("drop")), *changes))
    return Agent(
        node.origin,
        carry=paths(fields.get("carry")),
        settings=tuple(settings),
        project_folders=words(fields.get("project_folders")),
        login=paths(fields.get("login")),
        sandbox_files=words(own.get("files")),
        sandbox_on_if=words(own.get("on_if")),
        sandbox_off_by=words(own.get("off_by")),
        sandbox_refused=words(own.get("refuse")),
    )
