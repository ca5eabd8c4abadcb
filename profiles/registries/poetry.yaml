# A project names its sources itself. One is allowed if the user's settings give its URL too.
profile: python
markers: [poetry.lock]
programs: [poetry]
optional: true
variables: [POETRY_]
carry:
  - from: ["${POETRY_CONFIG_DIR?}/config.toml", "${XDG_CONFIG_HOME?}/pypoetry/config.toml",
           ~/.config/pypoetry/config.toml]
    to: ~/.config/pypoetry/config.toml
    format: toml
    urls: '(?:repositories|plugins)/(?P<name>[^/]+)/url'
    keep: '(virtualenvs|installer|solver)/(?!path).*'
  - from: ["${POETRY_CONFIG_DIR?}/auth.toml", "${XDG_CONFIG_HOME?}/pypoetry/auth.toml",
           ~/.config/pypoetry/auth.toml]
    to: ~/.config/pypoetry/auth.toml
    format: toml
    users: 'http-basic/(?P<name>[^/]+)/username'
    secrets: 'http-basic/(?P<name>[^/]+)/password'
    authorities: 'certificates/[^/]+/cert'
  - urls: ['POETRY_REPOSITORIES_(?P<name>.+)_URL', 'POETRY_(?P<name>PYPI_MIRROR)_URL']
    users: POETRY_HTTP_BASIC_(?P<name>.+)_USERNAME
    secrets: POETRY_HTTP_BASIC_(?P<name>.+)_PASSWORD
    authorities: POETRY_CERTIFICATES_.+_CERT
  - {from: ["${NETRC?}", ~/.netrc], to: ~/.netrc, format: netrc,
     users: '(?P<host>.*)/login', secrets: '(?P<host>.*)/password'}
probes:
  - [pip/, 'href="([^"#]+)']
  - [".", 'href="([^"#]+)', 'href="([^"#]+)']
