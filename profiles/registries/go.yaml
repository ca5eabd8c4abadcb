profile: go
markers: [go.mod]
programs: [go]
ask:
  - {words: [env]}
ask_with: GOTOOLCHAIN=local
files: [~/.config/go/env]
variables: [GO]
# The proxy serves the checksum database too.
settings:
  - write: "GOPROXY={url}"
    find: "(?m)^GOPROXY=(?P<url>.*)"
named: '(?m)^GOPROXY=(?P<url>.*)'
joint: ","
probes:
  - [golang.org/x/text/@v/v0.14.0.zip]
config: /run/stockade/goenv
variable: GOENV
