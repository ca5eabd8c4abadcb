# From the repository's top level:
#   stockade graph run -C examples/graph examples/graph/graph.yaml
version: 1
agents:
  reader:
    profile: {workspace: none, filesystem: {read: [advisory.html]}}
    untrusted: true
    run: [./reader, advisory.html]
    output: version.schema.json
  upgrade:
    needs: [reader]
    run: [./upgrade]
