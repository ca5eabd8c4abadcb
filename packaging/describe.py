"""Tells scripts/package about the Stockade that is installed beside this Python."""

import gzip
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import click
from click import shell_completion
from packaging.requirements import Requirement

from stockade.cli.app import stockade

_COMPLETIONS = {
    "bash": "bash-completion/completions/stockade",
    "zsh": "zsh/vendor-completions/_stockade",
    "fish": "fish/vendor_completions.d/stockade.fish",
}


def _requirements(name: str, extras: set[str], target: dict[str, str]) -> Iterator[str]:
    """pip would choose them for the Python that runs it, and an older one may need more."""
    for each in map(Requirement, metadata.requires(name) or ()):
        cases = (target | {"extra": extra} for extra in ("", *extras))
        if each.name == "python-prctl" or (
            each.marker and not any(map(each.marker.evaluate, cases))
        ):
            continue
        yield f"{each.name}{each.specifier}"
        with suppress(metadata.PackageNotFoundError):
            yield from _requirements(each.name, each.extras, target)


def _contexts(context: click.Context) -> Iterator[click.Context]:
    yield context
    if isinstance(group := context.command, click.Group):
        for name in group.list_commands(context):
            if (command := group.get_command(context, name)) and not command.hidden:
                settings = command.context_settings
                yield from _contexts(click.Context(command, context, name, **settings))


def _manuals(share: Path) -> None:
    from click_man.core import generate_man_page

    files = {}
    for context in _contexts(click.Context(stockade, info_name="stockade")):
        page = generate_man_page(context, metadata.version("stockade"))
        name = context.command_path.replace(" ", "-")
        files[f"man/man1/{name}.1.gz"] = gzip.compress(page.encode(), mtime=0)
    for shell, name in _COMPLETIONS.items():
        kind = shell_completion.get_completion_class(shell)
        assert kind
        files[name] = kind(stockade, {}, "stockade", "_STOCKADE_COMPLETE").source().encode()
    for name, content in files.items():
        (share / name).parent.mkdir(parents=True, exist_ok=True)
        (share / name).write_bytes(content)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["version"]:
            print(metadata.version("stockade"))
        case ["requirements", python, machine]:
            target = {"python_version": python, "python_full_version": f"{python}.0"}
            found = _requirements("stockade", set(), target | {"platform_machine": machine})
            print(*sorted(set(found)), sep="\n")
        case ["manuals", share]:
            _manuals(Path(share))
