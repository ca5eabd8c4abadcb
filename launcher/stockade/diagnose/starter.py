"""A project's first profile, from the package managers that it uses."""

import os

from stockade.diagnose import hints, trusting
from stockade.errors import StockadeError
from stockade.host import locations
from stockade.policy import layers
from stockade.policy.model import Places
from stockade.state.folder import State

_REST = """\
# workspace: review          # hold every change back until `stockade apply`
filesystem:
  read: []                   # other folders that the agent may read
  deny: []                   # hidden, as .env files already are
network:
  allow: []                  # such as docs.example.com; a run ends by naming what it lacked
# git:                       # one repository to fetch, and the branches that may be pushed
#   - {remote: "git@github.com:acme/app.git", push: ["agent/*"], force: false}
# signing: true              # sign commits with your key, which stays outside
"""


def write(places: Places, state: State) -> tuple[str, dict[str, str]]:
    """Write it and trust it. Returns its path, and each profile that it extends with a reason."""
    locations.refuse_home(places)
    found: dict[str, str] = {}
    for manager, sign in hints.in_use(places, state):
        found.setdefault(manager.words("profile")[0], sign)
    lines = ["# What a sandbox in this project may do. After a change, run: stockade trust"]
    lines += ("version: 1", "extends:" if found else "extends: []")
    # A folder's name could end the comment, and add rules that are then trusted.
    lines += (f"  - {name:24} # downloads for {ascii(sign)[1:-1]}" for name, sign in found.items())
    path = os.path.join(places.workspace, layers.PROJECT_PROFILE)
    try:
        with open(path, "x") as file:
            file.write("\n".join((*lines, _REST)))
    except FileExistsError:
        raise StockadeError(f"{path} exists", hint="edit it, or remove it first") from None
    trusting.examine(places, state).accept(state)
    return path, found
