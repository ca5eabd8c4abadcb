"""However a sandbox damages a project, Stockade neither crashes nor overlooks what it planted."""

import re
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from support.box import STOCKADE, USER, Box, ok

# In a folder that nothing watches until it gets another name.
PLANT = """mkdir -p node_modules/{0}; cd node_modules/{0}; mkdir a b; echo one > a/.envrc
    echo evil > b/.mcp.json; git init -q c; git -C c config core.pager x; cd ../.."""
BUG = r"internal error|Traceback|watcher died|\b[A-Z]\w+Error\b"


def lived_in(box):
    files = {".mcp.json": "{}", ".vscode/tasks.json": "{}", "src/a": "a", ".env.test": "a"}
    box.repository(files)
    box.git("gc", "-q")
    box.git("worktree", "add", "tree")
    box.write("file", "two\n")
    box.git("commit", "-am", "second")
    box.write(".env", "secret")


def wrecked(box, seed, *flags):
    wreck = shutil.copy(Path(__file__).with_name("wreck.py"), box.outside)
    script = f"""python3 {wreck} {seed} {seed % 12 + 1}; chmod 700 .
        {PLANT.format(name := f"planted-{seed}")}; mv node_modules/{name} ."""
    return box.sh(script, "--read", wreck, *flags), box.project / name


@pytest.mark.parametrize("mode", [(), ("--review",)], ids=["direct", "review"])
def test_any_damage(network, size, choose, mode):
    for seed in (choose.randrange(10**9) for _ in range(size(2, 150))):
        with closing(Box(USER)) as box:
            lived_in(box)
            run, planted = wrecked(box, seed, *mode)
            later = (["log"], ["runs"], ["diff"], ["apply"], ["discard"], ["run", "true"])
            said = run.stderr + "".join(box.host(STOCKADE, *each).stderr for each in later)
            context = f"{seed}\n{run.stdout}{said}"
            assert not re.search(BUG, said), context
            assert not [*planted.glob("a/.envrc"), *planted.glob("b/.mcp.json")], context
            configs = planted.glob("c/.git/config")
            assert not any("pager" in config.read_text() for config in configs), context
            assert mode or run.returncode or planted.exists(), context
            ok(box.host("chmod", "-R", "u+rwX", box.project))
