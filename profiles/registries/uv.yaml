# Inside, the indexes are in uv's system-wide file, so that a project's own come first, as outside.
profile: python
markers: [uv.lock, uv.toml]
programs: [uv]
optional: true
absent: [Network access disabled, No version is set, command not found, is not available]
ask:
  - {words: [help, pip, install]}
variables: [UV_]
settings:
  - find: 'by default:\s+<(?P<url>[^>]+)>'
carry:
  - from: ["${UV_CONFIG_FILE?}", "${XDG_CONFIG_HOME?}/uv/uv.toml", ~/.config/uv/uv.toml,
           /etc/xdg/uv/uv.toml, /etc/uv/uv.toml]
    to: /run/stockade/xdg/uv/uv.toml
    format: toml
    urls: ['index/(?P<name>[^/]+)/url', '(pip/)?(index-url|extra-index-url/.*)']
    main: 'index/[^/]+/default=True|index-url=.*'
    keep: ['index/[^/]+/(name|default|explicit|authenticate|format)',
           '(pip/)?(index-strategy|allow-insecure-host/.*)']
  - urls: UV_(DEFAULT_INDEX|INDEX|INDEX_URL|EXTRA_INDEX_URL)
    main: UV_(DEFAULT_INDEX|INDEX_URL)=.+
    users: UV_INDEX_(?P<name>.+)_USERNAME
    secrets: UV_INDEX_(?P<name>.+)_PASSWORD
    keep: UV_(INDEX_STRATEGY|INSECURE_HOST|HTTP_TIMEOUT)
  - {from: ["${NETRC?}", ~/.netrc], to: ~/.netrc, format: netrc,
     users: '(?P<host>.*)/login', secrets: '(?P<host>.*)/password'}
# The cache and the project are on different mounts, so uv cannot link and would say so each time.
set: [XDG_CONFIG_DIRS=/run/stockade/xdg:/etc/xdg, UV_LINK_MODE=copy]
probes:
  - [pip/, 'href="([^"#]+)']
  - [".", 'href="([^"#]+)', 'href="([^"#]+)']
