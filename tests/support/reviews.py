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
