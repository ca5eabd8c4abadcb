# Stable cargo cannot print its settings. So a mirror is read from its file, and its own default
# from the name of its cache folder, in its log.
profile: rust
markers: [Cargo.toml]
programs: [cargo]
files: [~/.cargo/config.toml, "${CARGO_HOME?}/config.toml"]
in_files:
  - write: "[source.crates-io]\nreplace-with = \"mirror\"\n[source.mirror]\nregistry = \"sparse+{url}\""
    find: '(?ms)^replace-with *= *"(?P<name>[\w-]+)".*^\[(?:source|registries)\.(?P=name)\][^[]*?"sparse\+(?P<url>[^"]+)"'
ask:
  - {words: [--offline, info, absent], fails: true}
ask_with: [CARGO_LOG=trace, RUSTUP_AUTO_INSTALL=0]
settings:
  - find: '(?s)\A.*?/registry/index/(?P<host>[a-z0-9.-]+)-[0-9a-f]{16}/'
probes:
  - [config.json, '"dl" *: *"([^"{]+)']
config: ~/.cargo/config.toml
