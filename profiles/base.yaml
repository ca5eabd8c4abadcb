# The first layer of every policy.
version: 1
workspace: direct
home: project
isolation: namespaces
seccomp: default
env:
  pass:
    - PATH
    - SHELL
    - USER
    - LOGNAME
    - TZ
    - LANG
    - LANGUAGE
    # By name, because ssh users smuggle other things through LC_*.
    - LC_ALL
    - LC_ADDRESS
    - LC_COLLATE
    - LC_CTYPE
    - LC_IDENTIFICATION
    - LC_MEASUREMENT
    - LC_MESSAGES
    - LC_MONETARY
    - LC_NAME
    - LC_NUMERIC
    - LC_PAPER
    - LC_TELEPHONE
    - LC_TIME
    - TERM
    - TERM_PROGRAM
    - TERM_PROGRAM_VERSION
    - COLORTERM
    - NO_COLOR
    - FORCE_COLOR
    - COLUMNS
    - LINES
    # These choose a tool's version, or its certificate authorities.
    - GOTOOLCHAIN
    - UV_PYTHON
    - UV_PYTHON_PREFERENCE
    - UV_NATIVE_TLS
    - UV_SYSTEM_CERTS
    - NODE_USE_SYSTEM_CA
    - VIRTUAL_ENV

# Only this file may have the key below. A pattern that starts with ** holds at every depth of the
# workspace and of each granted folder, outside dependency folders.
builtin:
  # Read-only, where they exist.
  system:
    - /usr
    - /etc
    - /opt
    - /bin
    - /sbin
    - /lib
    - /lib32
    - /lib64
    - /libx32
    - /var/lib/ca-certificates  # where openSUSE's links in /etc/ssl lead
    - /nix/store
    - /gnu/store
    - /run/current-system/sw
    - /sys/devices/system/cpu

  # Hidden even inside a granted folder, unless the very path is granted.
  secrets:
    - "**/.env*"
    - "**/.ssh"
    - "**/.gnupg"
    - "**/.aws"
    - "**/.netrc"
    - "**/.git-credentials"
    - "**/.pypirc"
    - "**/.pgpass"
    - "**/.credentials.json"
    - "**/.claude.json*"
    - "**/.cargo/credentials*"
    - ~/.ssh
    - ~/.gnupg
    - ~/.password-store
    - ~/.pki
    - ~/.local/share/keyrings
    - ~/.local/share/kwalletd
    - ~/.Xauthority
    # Clouds and clusters
    - ~/.aws
    - ~/.azure
    - ~/.config/gcloud
    - ~/.config/doctl
    - ~/.config/rclone
    - ~/.oci
    - ~/.kube
    - ~/.docker
    - ~/.config/containers/auth.json
    - ~/.terraform.d/credentials.tfrc.json
    - ~/.terraformrc
    - ~/.vault-token
    - ~/.s3cfg
    - ~/.boto
    # Forges, registries and databases
    - ~/.netrc
    - ~/.git-credentials
    - ~/.config/git/credentials
    - ~/.config/gh
    - ~/.config/glab-cli
    - ~/.npmrc
    - ~/.yarnrc
    - ~/.yarnrc.yml
    - ~/.bunfig.toml
    - ~/.pypirc
    - ~/.pip
    - ~/.config/pip
    - ~/.config/pypoetry/auth.toml
    - ~/.local/share/uv/credentials
    - ~/.condarc
    - ~/.cargo/credentials
    - ~/.cargo/credentials.toml
    - ~/.gem/credentials
    - ~/.local/share/gem/credentials
    - ~/.m2/settings.xml
    - ~/.m2/settings-security.xml
    - ~/.gradle/gradle.properties
    - ~/.config/composer/auth.json
    - ~/.nuget/NuGet/NuGet.Config
    - ~/.cache/huggingface/token
    - ~/.cache/huggingface/stored_tokens
    - ~/.pgpass
    - ~/.my.cnf
    # Agents' log-ins
    - ~/.claude.json
    - ~/.claude/.credentials.json
    - ~/.claude/backups
    - ~/.claude/ide
    - ~/.config/anthropic
    - ~/.codex/auth.json
    - ~/.gemini/oauth_creds.json
    - ~/.gemini/gemini-credentials.json
    - ~/.gemini/mcp-oauth-tokens.json
    - ~/.local/share/opencode/auth.json
    - ~/.local/share/opencode/mcp-auth.json
    - ~/.aider/oauth-keys.env
    - ~/.config/github-copilot
    # Browsers and mail
    - ~/.mozilla
    - ~/.config/mozilla
    - ~/.thunderbird
    - ~/.config/google-chrome
    - ~/.config/chromium
    - ~/.config/BraveSoftware
    - ~/.config/microsoft-edge
    - ~/.config/vivaldi
    - ~/snap/firefox
    - ~/snap/chromium
    - ~/.var/app
    # Histories hold whatever was pasted into a shell.
    - ~/.bash_history
    - ~/.zsh_history
    - ~/.local/share/fish/fish_history

  # A file that a secret pattern matches is spared when its name ends like this.
  template_endings: [.example, .sample, .template, .dist]

  # What the host later loads or runs. The sandbox's changes to it are refused or held.
  # Git's own config, hooks and pointers are found from each repository's layout.
  protected:
    - "**/.husky"
    - "**/stockade.yaml"
    - "**/.claude"
    - "**/.mcp.json"
    - "**/.codex"
    - "**/.agents/skills"
    - "**/.gemini"
    - "**/.opencode"
    - "**/opencode.jsonc"
    - "**/opencode.json"
    - "**/.aider.conf.yml"
    - "**/.vscode/settings.json"
    - "**/.vscode/tasks.json"
    - "**/.vscode/launch.json"
    - "**/.vscode/mcp.json"
    - "**/.devcontainer"
    - "**/.devcontainer.json"
    - "**/.cursor/mcp.json"
    - "**/.cursor/hooks.json"
    - "**/.zed/tasks.json"
    - "**/.zed/settings.json"
    - "**/.envrc"
    - "**/.profile"
    - "**/.bash_profile"
    - "**/.bashrc"
    - "**/.zshenv"
    - "**/.zprofile"
    - "**/.zshrc"
    - "**/.gitconfig"
    - ~/.profile
    - ~/.bash_profile
    - ~/.bash_login
    - ~/.bash_logout
    - ~/.bashrc
    - ~/.zshenv
    - ~/.zprofile
    - ~/.zshrc
    - ~/.zlogin
    - ~/.config/fish
    - ~/.gitconfig
    - ~/.config/git
    - ~/.config/autostart
    - ~/.config/systemd

  # Working trees inside a protected folder. Each is protected as any other working tree is.
  checkouts: [.claude/worktrees]

  # What an agent saves for itself. It lasts in the private copy, and is not offered to the host.
  local_settings: [.claude/settings.local.json]

  # Where a variable moves a tool's files, the secrets and protections above hold in both places.
  # A value may be a list, with colons.
  moved:
    ~/.config: ${XDG_CONFIG_HOME?}
    ~/.local/share: ${XDG_DATA_HOME?}
    ~/.cache: ${XDG_CACHE_HOME?}
    ~/.claude: ${CLAUDE_CONFIG_DIR?}
    ~/.claude.json: ${CLAUDE_CONFIG_DIR?}/.claude.json
    ~/.config/anthropic: ${ANTHROPIC_CONFIG_DIR?}
    ~/.codex: ${CODEX_HOME?}
    ~/.gemini: ${GEMINI_CLI_HOME?}/.gemini
    ~/.gnupg: ${GNUPGHOME?}
    ~/.password-store: ${PASSWORD_STORE_DIR?}
    ~/.Xauthority: ${XAUTHORITY?}
    ~/.aws: ["${AWS_SHARED_CREDENTIALS_FILE?}", "${AWS_CONFIG_FILE?}",
             "${AWS_WEB_IDENTITY_TOKEN_FILE?}"]
    ~/.azure: ${AZURE_CONFIG_DIR?}
    ~/.config/gcloud: ["${CLOUDSDK_CONFIG?}", "${GOOGLE_APPLICATION_CREDENTIALS?}"]
    ~/.config/rclone: ${RCLONE_CONFIG?}
    ~/.oci: ${OCI_CLI_CONFIG_FILE?}
    ~/.kube: ${KUBECONFIG?}
    ~/.docker: ["${DOCKER_CONFIG?}", "${DOCKER_CONFIG?}/config.json", "${DOCKER_CERT_PATH?}"]
    ~/.config/containers/auth.json: ["${REGISTRY_AUTH_FILE?}",
                                     "${XDG_RUNTIME_DIR?}/containers/auth.json"]
    ~/.terraformrc: ${TF_CLI_CONFIG_FILE?}
    ~/.s3cfg: ${S3CMD_CONFIG?}
    ~/.boto: ["${BOTO_CONFIG?}", "${BOTO_PATH?}"]
    ~/.netrc: ${NETRC?}
    ~/.config/gh: ["${GH_CONFIG_DIR?}", "${GH_CONFIG_DIR?}/hosts.yml"]
    ~/.config/glab-cli: ${GLAB_CONFIG_DIR?}
    ~/.npmrc: ["${NPM_CONFIG_USERCONFIG?}", "${npm_config_userconfig?}"]
    ~/.bunfig.toml: ${XDG_CONFIG_HOME?}/.bunfig.toml
    ~/.config/pip: ${PIP_CONFIG_FILE?}
    ~/.config/pypoetry: ${POETRY_CONFIG_DIR?}
    ~/.local/share/uv/credentials: ${UV_CREDENTIALS_DIR?}
    ~/.condarc: ${CONDARC?}
    ~/.cargo: ${CARGO_HOME?}
    ~/.gradle: ${GRADLE_USER_HOME?}
    ~/.config/composer: ${COMPOSER_HOME?}
    ~/.cache/huggingface: ${HF_HOME?}
    ~/.cache/huggingface/token: ${HF_TOKEN_PATH?}
    ~/.pgpass: ${PGPASSFILE?}
    ~/.bash_history: ${HISTFILE?}
    ~/.zsh_history: ${ZDOTDIR?}/.zsh_history

  dependency_folders: [node_modules, site-packages, __pycache__, .tox, .mypy_cache]

  # Folders whose `bin` has neighbours that belong to no one installation.
  shared_prefixes: [/, "~", ~/.local, /tmp, /var, /var/tmp]
