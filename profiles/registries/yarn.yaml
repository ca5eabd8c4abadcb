# Yarn 1 also reads npm's settings. Each generation fails on the other's question.
profile: node
markers: [yarn.lock]
programs: [yarn]
optional: true
absent: [Network access disabled, No version is set, command not found, is not available]
ask:
  - {words: [config, get, registry], fails: true}
  - {words: [config, get, npmRegistryServer], fails: true}
ask_with: [COREPACK_ENABLE_NETWORK=0]
files: [~/.cache/node/corepack/lastKnownGood.json]
variables: [YARN_]
settings:
  - find: '(?m)^(?P<url>https?://\S+)$'
carry:
  - from: ~/.yarnrc
    to: ~/.yarnrc
    format: lines
    writes: yarnrc
    urls: '(?:(?P<name>@.*):)?registry'
    main: registry=.*
    authorities: cafile
    keep: ignore-(scripts|engines)|save-prefix|network-timeout
  - from: ~/.yarnrc.yml
    to: ~/.yarnrc.yml
    format: yaml
    urls: '(?:npmScopes/(?P<name>[^/]+)/)?npmRegistryServer'
    main: npmRegistryServer=.*
    secrets: ['(?:npmScopes/(?P<name>[^/]+)/)?npmAuth(Token|Ident)',
              'npmRegistries/(?:https?:)?//(?P<host>[^/]+)/(.*/)?npmAuth(Token|Ident)']
    pairs: '.*npmAuthIdent'
    authorities: (httpsC|c)aFilePath
    keep: ['(.*/)?npmAlwaysAuth|unsafeHttpWhitelist/.*|nodeLinker|npmMinimalAgeGate',
           'enable(Scripts|Telemetry|GlobalCache)|defaultSemverRangePrefix']
  - urls: YARN_(REGISTRY|NPM_REGISTRY_SERVER)
    main: YARN_(REGISTRY|NPM_REGISTRY_SERVER)=.+
    secrets: YARN_NPM_AUTH_(TOKEN|IDENT)
    pairs: .*IDENT
    keep: YARN_NPM_ALWAYS_AUTH
queries: ["/-/npm/v1/security/**"]
probes:
  - [npm/latest, '"tarball" *: *"([^"]+)']
  - [npm, '"tarball" *: *"([^"]+)']
