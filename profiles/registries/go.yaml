profile: go
markers: [go.mod]
programs: [go]
ask:
  - {words: [env]}
ask_with: GOTOOLCHAIN=local
variables: [GO, CGO_]
settings:
  - write: "GOPROXY={url}"
    find: "(?m)^GOPROXY=(?P<url>.*)"
  - find: "(?m)^GOSUMDB='?(?P<host>[a-z0-9-]+(?:\\.[a-z0-9-]+)+)'?$"
carry:
  - from: ["${GOENV?}", "${XDG_CONFIG_HOME?}/go/env", ~/.config/go/env]
    to: /run/stockade/goenv
    format: lines
    keep: &keep 'GO(SUMDB|PRIVATE|NOSUMDB|NOPROXY|INSECURE|TOOLCHAIN|FLAGS|EXPERIMENT)|CGO_ENABLED'
  - keep: *keep
  - {from: ["${NETRC?}", ~/.netrc], to: ~/.netrc, format: netrc,
     users: '(?P<host>.*)/login', secrets: '(?P<host>.*)/password'}
named: '(?m)^GOPROXY=(?P<url>.*)'
joint: ","
probes:
  - [golang.org/x/text/@v/v0.14.0.zip]
config: /run/stockade/goenv
variable: GOENV
