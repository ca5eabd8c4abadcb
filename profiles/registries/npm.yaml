profile: node
markers: [package.json]
programs: [npm, pnpm]
ask:
  - {words: [config, list, --json]}
  - {words: [config, list]}
ask_with: [NPM_CONFIG_UPDATE_NOTIFIER=false, COREPACK_ENABLE_NETWORK=0]
variables: [NPM_CONFIG_, COREPACK_NPM_]
settings:
  - write: "registry={url}"
    write_if: '(?m)^registry ?='  # or npm's default would overrule Yarn's and Bun's own settings
    find: '(?m)^  "registry": "(?P<url>.*)"'
  - write: "{name}:registry={url}"
    find: '(?m)^  "(?P<name>@[\w.-]+):registry": "(?P<url>.*)"'
named:
  - '(?im)^ *(?:NPM_CONFIG_)?registry *=(?P<url>.*)'
  - '(?im)^ *(?:NPM_CONFIG_)?@[\w.-]+:registry *=(?P<url>.*)'
# host/registry_settings.py describes these keys.
carry:
  - from: ["${NPM_CONFIG_USERCONFIG?}", "${npm_config_userconfig?}", ~/.npmrc,
           "${NPM_CONFIG_GLOBALCONFIG?}", /etc/npmrc, /usr/etc/npmrc, /usr/local/etc/npmrc]
    to: /run/stockade/npmrc
    format: lines
    users: '//(?P<host>[^/]+)/.*:username'
    secrets: ['//(?P<host>[^/]+)/.*:(_authToken|_auth|_password)', '_auth(Token)?']
    encoded: '.*:_password'
    pairs: '.*_auth'
    authorities: cafile
    keep: ['prefix|always-auth|ignore-scripts|legacy-peer-deps|engine-strict|save-(exact|prefix)',
           'audit|fund|package-lock|node-linker|auto-install-peers|shamefully-hoist',
           'min-release-age|minimum-release-age|strict-peer-dependencies']
  - {keep: '(?i)npm_config_prefix', authorities: '(?i)npm_config_cafile'}
  - urls: '(?P<name>COREPACK)_NPM_REGISTRY'
    users: '(?P<name>COREPACK)_NPM_USERNAME'
    secrets: '(?P<name>COREPACK)_NPM_(TOKEN|PASSWORD)'
# A project's own .npmrc may name the registry, and a profile allow it.
logs_in_where_allowed: true
# `npm install` posts the list of packages here. Nothing else may be posted.
queries: ["/-/npm/v1/security/**"]
probes:
  - [npm/latest, '"tarball" *: *"([^"]+)']
  - [npm, '"tarball" *: *"([^"]+)']
config: /run/stockade/npmrc
variable: NPM_CONFIG_USERCONFIG
copies: ~/.npmrc
heading: [update-notifier=false, cafile=/run/stockade/ca-bundle.pem]
