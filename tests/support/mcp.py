"""MCP servers with no tools: a script that notes how it was started, and one over HTTP."""

import json

from support.network import Web

LIBRARY = """
def answer(request):
    result = {}
    if request["method"] == "initialize":
        result = {"protocolVersion": request["params"]["protocolVersion"]}
        result |= {"capabilities": {"tools": {}}, "serverInfo": {"name": "probe", "version": "1"}}
    elif request["method"] == "tools/list":
        result = {"tools": []}
    return {"jsonrpc": "2.0", "id": request["id"], "result": result}
"""

SCRIPT = """
import json, os, sys
from library import answer
with open(sys.argv[1], "w") as file:
    json.dump(dict(os.environ), file)
for request in map(json.loads, sys.stdin):
    if "id" in request:
        print(json.dumps(answer(request)), flush=True)
"""


class Remote(Web):
    def respond(self):
        if self.command != "POST":
            return self.reply(b"", status=405)
        request, library = json.loads(self.body), {}
        if "id" not in request:
            return self.reply(b"", status=202)
        exec(LIBRARY, library)
        return self.reply(json.dumps(library["answer"](request)).encode(), "application/json")
