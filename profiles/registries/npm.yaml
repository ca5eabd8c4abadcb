profile: node
markers: [package.json]
programs: [npm]
ask:
  - {words: [config, list, --json]}
ask_with: [NPM_CONFIG_UPDATE_NOTIFIER=false, COREPACK_ENABLE_NETWORK=0]
files: [~/.npmrc, "${NPM_CONFIG_USERCONFIG?}", "${NPM_CONFIG_GLOBALCONFIG?}",
        /etc/npmrc, /usr/etc/npmrc, /usr/local/etc/npmrc]
variables: [NPM_CONFIG_]
settings:
  - write: "registry={url}"
    find: '(?m)^  "registry": "(?P<url>.*)"'
  - write: "{name}:registry={url}"
    find: '(?m)^  "(?P<name>@[\w.-]+):registry": "(?P<url>.*)"'
named:
  - '(?im)^ *(?:NPM_CONFIG_)?registry *=(?P<url>.*)'
  - '(?im)^ *(?:NPM_CONFIG_)?@[\w.-]+:registry *=(?P<url>.*)'
tokens: '(?m)^ *(?P<key>//(?P<host>[^/\s]+)/\S*:_authToken *= *)(?P<token>\S+)'
# `npm install` posts the list of packages here. Nothing else may be posted.
queries: ["/-/npm/v1/security/**"]
probes:
  - [npm/latest, '"tarball" *: *"([^"]+)']
  - [npm, '"tarball" *: *"([^"]+)']
config: /run/stockade/npmrc
variable: NPM_CONFIG_USERCONFIG
heading: update-notifier=false
