# Bun reads npm's settings too, and has the same default registry.
profile: node
markers: [bun.lock, bun.lockb]
programs: [bun]
optional: true
variables: [BUN_CONFIG_]
carry:
  - from: ["${XDG_CONFIG_HOME?}/.bunfig.toml", ~/.bunfig.toml]
    to: ~/.bunfig.toml
    format: toml
    urls: 'install/(?:registry|scopes/(?P<name>[^/]+))(/url)?'
    users: 'install/(?:registry|scopes/(?P<name>[^/]+))/username'
    secrets: 'install/(?:registry|scopes/(?P<name>[^/]+))/(token|password)'
    authorities: install/cafile
    keep: telemetry|install/(exact|linker|minimumReleaseAge|saveTextLockfile|ignoreScripts)
  - {urls: BUN_CONFIG_REGISTRY, secrets: BUN_CONFIG_TOKEN}
queries: ["/-/npm/v1/security/**"]
probes:
  - [npm/latest, '"tarball" *: *"([^"]+)']
  - [npm, '"tarball" *: *"([^"]+)']
