"""All the names that a program may rely on, one a line, as a given Stockade shows them."""

import json
import re

from support import system
from support.box import ok
from support.graphs import agent

_API = """
import inspect, json, pathlib, stockade

def say(*words): print("api", *words)

def signature(name, function):
    for number, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
            say(name, "takes", each.kind.description)
            continue
        say(name, "takes", each.name)
        if each.kind is not each.KEYWORD_ONLY:
            say(name, "takes", each.name, "at", number)
        if each.default is not each.empty:
            say(name, "takes", each.name, "default", repr(each.default))

for name in stockade.__all__:
    kind = getattr(stockade, name)
    for base in kind.__mro__:
        if not base.__module__.startswith("stockade"):
            say(name, "is", base.__name__)
            continue
        for member in (*vars(base), *inspect.get_annotations(base)):
            if member == "__init__" or not member.startswith("_"):
                say(f"{name}.{member}")
                if inspect.isfunction(function := getattr(kind, member, None)):
                    signature(f"{name}.{member}", function)
[schema] = pathlib.Path(stockade.__file__).parent.rglob("profile.schema.json")
print(json.dumps(json.loads(schema.read_text())))
"""


def _flags(box, *command):
    text = ok(box.stockade(*command, "--help"))
    name = " ".join(("stockade", *command))
    yield f"command {name}"
    options, _, commands = text.partition("\nOptions:\n")[2].partition("\n\n")
    for spellings, value in re.findall(r"(?m)^  (-[\w-]+(?:, -[\w-]+)*)( \S)?", options):
        yield from (f"flag {name} {each}{' VALUE' * bool(value)}" for each in spellings.split(", "))
    for each in re.findall(r"(?m)^  (\w+)", commands):
        yield from _flags(box, *command, each)


def _fields(value, path):
    """Each field, and the type of each that is not null."""
    yield path
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _fields(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from _fields(inner, f"{path}[]")
    elif value is not None:
        yield f"{path}: { {str: 'string', bool: 'boolean'}.get(type(value), 'number') }"


def _keys(schema, root, path):
    """What a profile may hold, however the schema is factored."""
    yield path
    if not isinstance(schema, dict):
        return
    if "$ref" in schema:
        target = root
        for step in schema["$ref"].split("/")[1:]:
            target = target[step]
        yield from _keys(target, root, path)
    for choice in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
        yield from _keys(choice, root, path)
    for key, inner in schema.get("properties", {}).items():
        yield from _keys(inner, root, f"{path}.{key}")
    if "items" in schema:
        yield from _keys(schema["items"], root, f"{path}[]")
    values = [*schema.get("enum", ()), *([schema["const"]] if "const" in schema else ())]
    yield from (f"{path} = {json.dumps(value)}" for value in values)


def _reports(box):
    """Uses up the scene. Yields each command's name, and what it printed with --json."""

    def report(name, *arguments):
        done = box.stockade(*name.split(), "--json", *arguments)
        assert done.returncode in (0, 1, 3) and done.stdout, done.stdout + done.stderr
        return name, json.loads(done.stdout)

    box.enter("overlay")
    yield from (report("runs", "--all"), report("diff"), report("apply"))
    box.enter("copy")
    yield report("discard")
    box.enter("pushed")
    yield (held := report("approve", "--show"))
    yield report("approve", held[1][0]["id"])
    yield report("explain", "--bwrap", "-p", box.base / "push.yaml")
    yield report("explain", "file", "api.test", "$HOME")
    box.enter("graph")
    yield from (report("approve"), report("graph run", "--resume", "graph.yaml"))
    failing = agent("true", untrusted=True, profile={})
    box.write("bad.yaml", json.dumps({"agents": {"a": failing, "b": failing | {"needs": "a"}}}))
    yield from (report("graph check", "graph.yaml"), report("graph check", "bad.yaml"))
    box.enter("trusted")
    yield from (report("trust"), report("profiles"), report("profiles", "python"))
    settings = box.write("settings.json", '{"permissions": {"deny": ["Read(a)", "Bash(rm)"]}}')
    yield from (report("import", settings), report("doctor"), report("verify"))
    box.write(box.home / ".ssh/id_rsa")
    script = f"curl -s http://other.test; cat {box.home}/.ssh/id_rsa"
    yield report("learn", "sh", "-c", script)
    box.enter("fresh")
    box.repository()
    yield report("init")
    box.write(".env")
    asking = box.profile("network: {unlisted: ask}")
    commit = "b=$(git hash-object -w file); git update-index --add --cacheinfo"
    script = f"""echo ready; curl -s http://other.test:8080 > /dev/null; read _
        {commit} 100644,$b,.mcp.json; git commit -qm Protected"""
    process = box.live(script, *asking)
    box.write("new").rename(box.project / ".env")
    yield system.until(lambda: (found := report("approve"))[1] and found)
    yield report("allow", "other.test:8080")
    system.until(lambda: box.events("remount"))
    process.communicate("\n")
    for run in box.json("runs", "--all"):
        for line in ok(box.stockade("log", "--json", run["id"])).splitlines():
            yield f"log {json.loads(line)['event']}", json.loads(line)
    yield report("clean", "--all")


def collect(box, python):
    *api, schema = ok(box.host(python, "-c", _API)).splitlines()
    names = {*api, *_flags(box), *_keys(root := json.loads(schema), root, "profile ")}
    for command, value in _reports(box):
        names.update(_fields(value, f"json {command} "))
    return sorted({name.strip() for name in names})
