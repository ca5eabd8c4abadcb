profile: python
markers: [pyproject.toml, requirements.txt, setup.py, Pipfile]
programs: [pip, pip3]
ask:
  - {words: [config, list], prints: "(?:\\S+=['\"].*\n)*"}
  - {words: [install, --help]}
ask_with: PIP_DISABLE_PIP_VERSION_CHECK=1
# The answer is asked for again when one of these or a file under `carry` changes.
variables: [PIP_]
settings:
  - write: "index-url = {url}"
    find:
      - "(?m)^:env:\\.index-url='(?P<url>.*)'"
      - "(?m)^install\\.index-url='(?P<url>.*)'"
      - "(?m)^global\\.index-url='(?P<url>.*)'"
      - '(?m)^ *-i, --index-url .*\(default (?P<url>\S+)\)'
  - write: "extra-index-url = {url}"
    find:
      - "(?m)^:env:\\.extra-index-url='(?P<url>.*)'"
      - "(?m)^install\\.extra-index-url='(?P<url>.*)'"
      - "(?m)^global\\.extra-index-url='(?P<url>.*)'"
  - copy: "trusted-host = {url}"
    find: "(?m)^\\S+\\.trusted-host='(?P<url>.*)'"
carry:
  - from: [/etc/pip.conf, /etc/xdg/pip/pip.conf, ~/.pip/pip.conf, ~/.config/pip/pip.conf,
           "${XDG_CONFIG_HOME?}/pip/pip.conf", "${PIP_CONFIG_FILE?}"]
    to: /run/stockade/pip.conf
    format: lines
    authorities: cert
    keep: timeout|retries|require-virtualenv|break-system-packages|prefer-binary
  - {from: ["${NETRC?}", ~/.netrc], to: ~/.netrc, format: netrc,
     users: '(?P<host>.*)/login', secrets: '(?P<host>.*)/password'}
# For a check, which runs nothing: the main registry, then others, in the files and variables.
named:
  - '(?im)^ *(?:PIP_)?index[-_]url *[=:](?P<url>.*(?:\n[ \t].*)*)'
  - '(?im)^ *(?:PIP_)?extra[-_]index[-_]url *[=:](?P<url>.*(?:\n[ \t].*)*)'
# A first page, then the links to follow to a file.
probes:
  - [pip/, 'href="([^"#]+)']
  - [".", 'href="([^"#]+)', 'href="([^"#]+)']
config: /run/stockade/pip.conf
variable: PIP_CONFIG_FILE
heading: "[global]"
