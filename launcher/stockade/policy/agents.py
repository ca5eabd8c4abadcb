"""The `agent` key, which only built-in profiles have: what an agent needs beyond rules."""

from stockade.policy import values
from stockade.policy.document import Node, as_data
from stockade.policy.model import Agent, Setup

_SETUP = ("folders", "carry", "code", "instructions", "settings", "history", "continue")
_KEYS = (*_SETUP, "project_folders", "login", "own_sandbox")
_OWN_SANDBOX = ("files", "on_if", "off_by", "refuse")


def parse(node: Node, home: str) -> Agent:
    fields = node.fields(_KEYS)
    own = fields["own_sandbox"].fields(_OWN_SANDBOX) if "own_sandbox" in fields else {}

    def paths(entries: Node | None) -> tuple[str, ...]:
        found = (values.file_path(item, "/", home) for item in (entries.items() if entries else ()))
        return tuple(filter(None, found))

    def words(entries: Node | None) -> tuple[str, ...]:
        return tuple(item.text() for item in entries.items()) if entries else ()

    return Agent(
        node.origin,
        data={key: as_data(fields[key].value) for key in _SETUP if key in fields},
        setup=Setup({}, {}, [], [], [], {}, [], [], []),
        project_folders=words(fields.get("project_folders")),
        login=paths(fields.get("login")),
        sandbox_files=words(own.get("files")),
        sandbox_on_if=words(own.get("on_if")),
        sandbox_off_by=words(own.get("off_by")),
        sandbox_refused=words(own.get("refuse")),
    )
