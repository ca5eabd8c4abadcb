# Stable cargo cannot print its settings, so they are read from its file.
profile: rust
markers: [Cargo.toml]
programs: [cargo]
files: [~/.cargo/config.toml, "${CARGO_HOME?}/config.toml"]
settings:
  - write: "[source.crates-io]\nreplace-with = \"mirror\"\n[source.mirror]\nregistry = \"sparse+{url}\""
    find: '(?ms)^replace-with *= *"(?P<name>[\w-]+)".*^\[(?:source|registries)\.(?P=name)\][^[]*?"sparse\+(?P<url>[^"]+)"'
    default: https://index.crates.io/
probes:
  - [config.json, '"dl" *: *"([^"{]+)']
config: ~/.cargo/config.toml
