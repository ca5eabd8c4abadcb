"""Encoded slashes and GraphQL, through a real gateway. The cases are in tests/unit."""

import json

from support.box import ok
from support.network import Web
from support.rules import profile

STATUS = "curl -s -o /dev/null -w '%{http_code} '"


def test_encoded_slashes_pass_where_they_are_declared(box, network, serve):
    server = serve(Web, tls=True)
    rule = {"host": server.target, "paths": ["/projects/acme%2F*/**"], "encoded_slashes": True}
    deny = [{"host": "api.test", "paths": ["/projects/*/variables"]}]
    options = profile(box, network, allow=[rule], keys={"deny": deny})
    paths = ("acme%2Fapp/files/a%2fb", "other%2Fapp", "acme%2F..%2Fx", "acme%2Fapp/variables")
    script = "; ".join(f"{STATUS} {server.url}/projects/{path}" for path in paths)
    assert ok(box.sh(script, *options)) == "200 403 403 403 "
    assert [each[1] for each in server.seen] == [f"/projects/{paths[0]}"]
    plain = profile(box, network, allow=[{"host": server.target, "paths": ["/projects/**"]}])
    assert "encoded_slashes: true" in box.explain(f"{server.url}/projects/a%2Fb", *plain)["hint"]


def test_a_graphql_query_passes_and_a_mutation_does_not(box, network, serve):
    server = serve(Web, tls=True)
    rule = {"host": server.target, "paths": ["/graphql"], "graphql": ["query"]}
    options = profile(box, network, allow=[rule])
    documents = ('{ search(text: "mutation { a }") { id } }', "query A { a } mutation B { b }")
    bodies = [json.dumps({"query": each, "operationName": None}) for each in documents]
    bodies.append("[" * 50_000)  # newer Pythons go deep into the thread's stack before they refuse
    post = f"{STATUS} -H 'Content-Type: application/json' {server.url}/graphql -d"
    done = box.sh("; ".join(f"{post} '{body}'" for body in bodies), *options)
    assert ok(done) == "200 403 403 " and "allows no GraphQL mutation" in done.stderr
    assert [each[3].decode() for each in server.seen] == bodies[:1]
    answer = box.explain(f"{server.url}/graphql", *options)
    assert answer["reason"].endswith("for GET, POST, of GraphQL query only")
