"""What a launch hands to a gateway that inspects."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from stockade.gateway.inspect.authority import Authority
    from stockade.gateway.inspect.secrets import Secret


class Secrets(NamedTuple):
    authority: "Authority"
    secrets: "list[Secret]"
    private: dict[bytes, str]  # pieces of the private files, each with its file's path
    folder: str  # the run's, for bodies that wait and pushes that are held
