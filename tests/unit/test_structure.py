"""What each package may not do, where its imports cannot show it. The rest is in pyproject.toml."""

import ast
import graphlib
import re
from functools import cache
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2] / "launcher/stockade"

CHANGES = (
    r"os\.(makedirs|mk(dir|fifo|nod)|(sym|un)?link|re(name|place|move)|rmdir|f?ch(mod|own))"
    r"|os\.(f?truncate|utime|setxattr)|shutil\.(copy.*|move|rmtree)|tempfile\..*"
    r"|.*\.(write_atomically|tree\.remove|write_text|write_bytes|touch|mkdir|unlink|save)"
    r"|.*\.(record_writable|forget_writable|prune_cache)"
)
STARTS = r"os\.(system|popen|fork.*|exec.*|(posix_)?spawn.*)|urllib\.request\..*"
PRINTS = r"print|stockade\.messages\.say|sys\.std(out|err)\..*write.*|click\..*|traceback\.print.*"
IO = r"open|print|os\.(?!fs..code).*|.*\.(recv.*|send(all|to|msg|file)|connect|accept|settimeout)"


class Module:
    def __init__(self, path, text):
        self.path, self.tree = path, ast.parse(text)
        self.nodes = list(ast.walk(self.tree))
        self.imported = {}
        for node in self.nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                self.imported |= {a.asname or a.name: prefix + a.name for a in node.names}

    def calls(self, pattern):
        """Those whose full name matches, however it was imported."""
        for node in self.nodes:
            if isinstance(node, ast.Call):
                first, dot, rest = ast.unparse(node.func).partition(".")
                if re.fullmatch(pattern, self.imported.get(first, first) + dot + rest):
                    yield node


def changes(module):
    yield from module.calls(CHANGES)
    for call in module.calls(r"(.*\.)?(fd)?open"):
        if re.search(r"os\.devnull|memfd_create", ast.unparse(call)):
            continue  # nothing is left behind
        words = [ast.unparse(a) for a in (*call.args, *(k.value for k in call.keywords))]
        if any(re.search(r"^'[rbt]*[wax+][bt+]*'$|O_(WRONLY|RDWR|CREAT)", w) for w in words):
            yield call


def prints(module):
    yield from module.calls(PRINTS)
    yield from (c for c in module.calls(r"os\.write") if ast.unparse(c.args[0]) in ("1", "2"))


def runs_git(module):
    finders = r".*\.(which|require|program|as_named|system|popen|exec[lv].*)"
    for call in module.calls(rf"subprocess\..*|{finders}"):
        if call.args and re.match(r"[\[(]?f?'(\S*/)?git[' ]", ast.unparse(call.args[0])):
            yield call


def bare_classes(module):
    for node in module.nodes:
        if isinstance(node, ast.ClassDef) and node.name[0] != "_" and not ast.get_docstring(node):
            yield node


def bare_package(module):
    return [] if ast.get_docstring(module.tree) else [module.tree]


# The files that a rule binds, what finds a breach, and a file that breaks it in each line.
RULES = {
    "policy writes no file": (
        "policy/",
        changes,
        "open(p, 'w')\nopen(p, mode='r+b')\nos.open(p, os.O_CREAT)\nfiles.write_atomically(p, b)",
    ),
    "policy runs no program": (
        "policy/",
        lambda module: module.calls(STARTS),
        "os.system(c)\nfrom urllib.request import urlopen as get; get(u)",
    ),
    "plan creates nothing": ("plan/", changes, "from os import makedirs; makedirs(p)\nx.save()"),
    "run does not print": (
        "run/",
        prints,
        "print(1)\nfrom stockade.messages import say; say(1)\nsys.stderr.write(t)\nos.write(2, b)",
    ),
    "cli and api change no state": ("(cli|api)/", changes, "shutil.rmtree(p)\nos.unlink(p)"),
    "protocols do no I/O": (
        "gateway/protocols/",
        lambda module: module.calls(IO),
        "self.peer.recv(1)\npeer.sendall(b)\nos.read(0, 1)\nopen(p)",
    ),
    "only git runs git": (
        "(?!git/)",
        runs_git,
        "subprocess.run(['git', 'gc'])\nuntrusted.require('git', 'git')\nos.system('git gc')",
    ),
    "a public class has a docstring": ("", bare_classes, "class A: pass"),
    "a package has a docstring": (r"(.*/)?__init__\.py", bare_package, "a = 1"),
}


@cache
def modules():
    return [Module(str(p.relative_to(SOURCE)), p.read_text()) for p in sorted(SOURCE.rglob("*.py"))]


@pytest.mark.parametrize("rule", RULES)
def test_the_source_keeps_the_rule(rule):
    scope, find, _ = RULES[rule]
    bound = [module for module in modules() if re.match(scope, module.path)]
    assert bound
    breaches = [
        f"{module.path}:{getattr(node, 'lineno', 1)}: {getattr(node, 'name', rule)}"
        for module in bound
        for node in find(module)
    ]
    assert not breaches, "\n".join(breaches)


@pytest.mark.parametrize("rule", RULES)
def test_a_planted_breach_is_found(rule):
    _, find, planted = RULES[rule]
    for line in planted.splitlines():
        assert list(find(Module("planted.py", line))), line
    assert not list(find(Module("clean.py", '"""Clean."""\ntext.replace("w", "git")')))


def test_every_folder_of_code_is_a_package():
    """The import rules do not see into one that is not."""
    paths = {Path(module.path) for module in modules()}
    assert {path.with_name("__init__.py") for path in paths} <= paths


def test_no_package_imports_a_module_that_imports_it():
    """import-linter looks for circles among siblings, and so leaves out each `__init__.py`."""

    def name(module):
        return f"stockade/{module.path[:-3]}".removesuffix("/__init__").replace("/", ".")

    names = set(map(name, modules()))
    graph = {
        name(module): {n if n in names else n.rpartition(".")[0] for n in module.imported.values()}
        for module in modules()
    }
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= names
