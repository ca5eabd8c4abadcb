# pnpm reads npm's settings. These are the files that it has besides.
profile: node
markers: [pnpm-lock.yaml]
programs: [pnpm]
optional: true
carry:
  - from: ["${XDG_CONFIG_HOME?}/pnpm/rc", ~/.config/pnpm/rc]
    to: ~/.config/pnpm/rc
    heading: "store-dir=~/.local/share/pnpm/store\nglobal-dir=~/.local/share/pnpm-global\n"
    format: lines
    urls: &urls '(?:(?P<name>@.*):)?registry'
    secrets: &secrets '//(?P<host>[^/]+)/.*:(_authToken|_auth)'
    pairs: '.*_auth'
    authorities: cafile
    keep: node-linker|auto-install-peers|shamefully-hoist|minimum-release-age|ignore-scripts
  - from: ["${XDG_CONFIG_HOME?}/pnpm/auth.ini", ~/.config/pnpm/auth.ini]
    to: ~/.config/pnpm/auth.ini
    format: lines
    urls: *urls
    secrets: *secrets
    pairs: '.*_auth'
logs_in_where_allowed: true
queries: ["/-/npm/v1/security/**"]
probes:
  - [npm/latest, '"tarball" *: *"([^"]+)']
  - [npm, '"tarball" *: *"([^"]+)']
