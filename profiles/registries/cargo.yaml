# Stable cargo cannot print its settings. So a mirror is read from its file, and its own default
# from the name of its cache folder, in its log.
profile: rust
markers: [Cargo.toml]
programs: [cargo]
variables: [CARGO_REGISTR]
carry:
  - from: ["${CARGO_HOME?}/config.toml", "${CARGO_HOME?}/config", ~/.cargo/config.toml,
           ~/.cargo/config]
    to: ~/.cargo/config.toml
    format: toml
    urls: '(?:source|registries)/(?P<name>[^/]+)/(registry|index)'
    main: source/crates-io/replace-with=.*
    secrets: &token 'registries/(?P<name>[^/]+)/token'
    header: "{}"
    authorities: http/cainfo
    keep: ['source/[^/]+/replace-with|registry/default|(.*/)?protocol|(net|alias|profile)/.*',
           '(registry/global-credential-providers|registries/[^/]+/credential-provider)(/.*)?',
           'http/(timeout|multiplexing)|(build|target/[^/]+)/(jobs|linker|rustflags(/.*)?)']
  - from: ["${CARGO_HOME?}/credentials.toml", ~/.cargo/credentials.toml, ~/.cargo/credentials]
    to: ~/.cargo/credentials.toml
    format: toml
    secrets: *token
    header: "{}"
  - urls: CARGO_REGISTRIES_(?P<name>.+)_INDEX
    secrets: CARGO_REGISTRIES_(?P<name>.+)_TOKEN
    header: "{}"
    keep: CARGO_REGISTRY_(DEFAULT|GLOBAL_CREDENTIAL_PROVIDERS)
# An index may be a git repository.
queries: [/git-upload-pack]
ask:
  - {words: [--offline, info, absent], fails: true}
ask_with: [CARGO_LOG=trace, RUSTUP_AUTO_INSTALL=0]
settings:
  - find: '(?s)\A.*?/registry/index/(?P<host>[a-z0-9.-]+)-[0-9a-f]{16}/'
probes:
  - [config.json, '"dl" *: *"([^"{]+)']
