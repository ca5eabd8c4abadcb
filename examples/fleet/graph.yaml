# Updates libwidget in every repository under repos/. It needs no key and no network.
#
#   examples/fleet/make-repos
#   stockade graph run -C examples/fleet examples/fleet/graph.yaml
#   stockade diff RUN
#   stockade apply RUN
version: 1
agents:
  fix:
    each: "repos/*"
    profile: {workspace: review}
    # A real one has a profile such as [python] or [node], which gives it alone the registry.
    setup: {run: [./install, "2.0"]}
    run: [./upgrade, "2.0"]
    output: result.schema.json
  report:
    needs: [fix]
    always: true
    profile: {workspace: none}
    run: [./report]
