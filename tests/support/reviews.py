"""Review runs, on an overlay and on a copy."""

import json

import pytest

from support import system
from support.box import ok


def use_layer(box, kind):
    if kind == "copy":  # as Ubuntu 24.04's bubblewrap
        without = "[ $1 = --help ] && { /usr/bin/bwrap --help | grep -v overlay; exit; }"
        box.stub("bwrap", f'{without}\nexec /usr/bin/bwrap "$@"')
    elif "--overlay" not in system.run("bwrap", "--help"):
        pytest.skip("this bubblewrap has no overlays")
    return kind


def review(box, script, *flags, **options):
    return ok(box.sh(script, "--review", *flags, **options))


def report(box, *words, **options):
    return json.loads(ok(box.stockade("diff", "--json", *words, **options)))


def changed(box, *words):
    return {change["path"]: change["change"] for change in report(box, *words)["changes"]}


def numbered(**changed):
    """Sixty lines. `n7="x"` replaces the seventh."""
    return "".join(f"{changed.get(f'n{n}', f'line {n}')}\n" for n in range(1, 61))


def edit(number, text, name="file"):
    return f"sed -i 's/^line {number}$/{text}/' {name}"


def on_host(box, script):
    return ok(box.host("sh", "-ec", script))


def waiting(box):
    return [run["id"] for run in json.loads(ok(box.stockade("runs", "--json"))) if run["held"]]
