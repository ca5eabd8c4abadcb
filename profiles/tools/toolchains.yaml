# How people install their tools, and what of each installation a sandbox gets.

# Where a variable moves one of the folders below. The longest match decides.
moved:
  ~/.config: ${XDG_CONFIG_HOME?}
  ~/.cache: ${XDG_CACHE_HOME?}
  ~/.local/share: ${XDG_DATA_HOME?}
  ~/.local/state: ${XDG_STATE_HOME?}
  ~/.config/mise: ${MISE_CONFIG_DIR?}
  ~/.config/mise/config.toml: ${MISE_GLOBAL_CONFIG_FILE?}
  ~/.local/state/mise: ${MISE_STATE_DIR?}
  ~/.config/uv/uv.toml: ${UV_CONFIG_FILE?}
  ~/.config/pypoetry: ${POETRY_CONFIG_DIR?}
  ~/.config/go/env: ${GOENV?}
  ~/.asdfrc: ${ASDF_CONFIG_FILE?}

# A toolchain is in use when its folder exists, and PATH, the command or the project's venv leads
# into it, or one of its programs is on PATH, or the project has one of its markers.
# With not_by_path, only the last two count.
#
#   folder    Where it may be. Paths start there; ${FOLDER} stands for it and ${NAME} for its name.
#   read      Shown read-only. Where a path ends in /*, the folder itself is the private home's,
#             so more can be installed beside the host's entries. A * matches no hidden name.
#   opens     Likewise, for a folder that is shown only if PATH leads there.
#   own       Never the host's.
#   copy      Copied into the private home, and again when the host's changes.
#   large     The same, but only shown if the home is temporary.
#   settings  Copied with these keys alone, as the others may hold secrets.
#   write     Files that the private home starts with, and `link` its links.
#   above     Version files that count in the folders above the workspace too.
#   pass, set Variables. Those of set_at_home are set only if the folder is in the home.
toolchains:
  the user's programs:
    folder: ~/.local/bin
    read: ["*"]

  npm with the prefix ~/.local:
    folder: ~/.local/lib/node_modules
    programs: [node]
    read: ["*", "@*/*"]

  # A mount for each package would slow every start. So `pip install --user` gets another place,
  # from which Python goes on to the host's. There a newer version can also shadow an older one.
  Python's user site:
    folder: ~/.local/lib/python3.*
    programs: [python3, python]
    read: [site-packages]
    write:
      ~/.local/python/lib/${NAME}/site-packages/host.pth: |
        import os, site; site.addsitedir(os.path.expanduser("~/.local/lib/${NAME}/site-packages"))
      ~/.local/bin/.keep: ""
    link: {~/.local/python/bin: ../bin}
    set_at_home: {PYTHONUSERBASE: "${HOME}/.local/python"}

  pyenv:
    folder: ["${PYENV_ROOT?}", ~/.pyenv]
    programs: [pyenv]
    read: [bin, libexec, plugins, pyenv.d, completions, versions/*]
    copy: [shims, version]
    above: [.python-version]
    pass: [PYENV_VERSION]
    set: {PYENV_ROOT: "${FOLDER}"}

  uv's Pythons:
    folder: ["${UV_PYTHON_INSTALL_DIR?}", ~/.local/share/uv/python]
    programs: [uv]
    read: ["*"]
    above: [.python-version]
    set: {UV_PYTHON_INSTALL_DIR: "${FOLDER}"}

  uv's tools:
    folder: ["${UV_TOOL_DIR?}", ~/.local/share/uv/tools]
    programs: [uv]
    read: ["*"]
    set_at_home: {UV_TOOL_DIR: "${FOLDER}"}

  uv's settings:
    folder: ~/.config/uv
    programs: [uv]
    copy: [~/.config/uv/.python-version]
    settings:
      ~/.config/uv/uv.toml:
        format: toml
        keep: 'python-(preference|downloads)|exclude-newer|compile-bytecode|resolution|prerelease|(native-tls|system-certs)'

  pipx:
    folder: ["${PIPX_HOME?}", ~/.local/pipx, ~/.local/share/pipx]
    programs: [pipx]
    read: [venvs/*, shared]
    set_at_home: {PIPX_HOME: "${FOLDER}"}

  # WORKSPACE_ID is how Poetry names a project's environment.
  Poetry's environments:
    folder: ["${POETRY_VIRTUALENVS_PATH?}", "${POETRY_CACHE_DIR?}/virtualenvs",
             ~/.cache/pypoetry/virtualenvs]
    programs: [poetry]
    copy: [envs.toml]
    large: ["*-${WORKSPACE_ID}-py*"]
    set_at_home: {POETRY_VIRTUALENVS_PATH: "${FOLDER}"}

  Poetry's settings:
    folder: ~/.config/pypoetry
    programs: [poetry]
    settings:
      ~/.config/pypoetry/config.toml:
        format: toml
        keep: '(virtualenvs|installer|solver)/(?!path).*'

  conda:
    folder: ["${MAMBA_ROOT_PREFIX?}", ~/miniconda3, ~/miniforge3, ~/mambaforge, ~/anaconda3,
             ~/micromamba, ~/.local/share/mamba, ~/.conda]
    programs: [conda, mamba, micromamba]
    read: ["*", envs/*]
    own: [pkgs, conda-bld, condarc, environments.txt, tokens, aau_token]
    pass: [CONDA_PREFIX, CONDA_DEFAULT_ENV, CONDA_SHLVL, CONDA_EXE, CONDA_PYTHON_EXE, MAMBA_EXE,
           MAMBA_ROOT_PREFIX]

  conda's shell function:
    folder: ~/.conda
    not_by_path: true
    programs: [conda]
    set:
      BASH_FUNC_conda%%: '() { unset -f conda; eval "$(conda shell.bash hook)" && conda "$@"; }'

  pixi:
    folder: ["${PIXI_HOME?}", ~/.pixi]
    read: [bin, envs/*]

  nvm:
    folder: ["${NVM_DIR?}", ~/.nvm, ~/.config/nvm]
    markers: [.nvmrc]
    read: [nvm.sh, nvm-exec, bash_completion, versions/node/*]
    copy: [alias]
    above: [.nvmrc]
    pass: [NVM_BIN, NVM_INC]
    set:
      NVM_DIR: ${FOLDER}
      # Outside, ~/.bashrc defines it.
      BASH_FUNC_nvm%%: '() { . "$NVM_DIR/nvm.sh" --no-use && nvm "$@"; }'

  fnm:
    folder: ["${FNM_DIR?}", ~/.local/share/fnm, ~/.fnm]
    programs: [fnm]
    read: [fnm, node-versions/*]
    copy: [aliases]
    above: [.nvmrc, .node-version]
    pass: [FNM_MULTISHELL_PATH, FNM_VERSION_FILE_STRATEGY, FNM_RESOLVE_ENGINES, FNM_LOGLEVEL,
           FNM_COREPACK_ENABLED, FNM_ARCH]
    set: {FNM_DIR: "${FOLDER}"}

  Volta:
    folder: ["${VOLTA_HOME?}", ~/.volta]
    programs: [volta]
    read: [bin/*, tools/image/*/*, tools/inventory/*/*, tools/shared/*, layout.v*]
    copy: [tools/user]
    write: {tmp/.keep: "", log/.keep: ""}
    pass: [VOLTA_FEATURE_PNPM]
    set: {VOLTA_HOME: "${FOLDER}"}

  Corepack:
    folder: ["${COREPACK_HOME?}", ~/.cache/node/corepack]
    programs: [corepack]
    read: [v1/*/*]
    copy: [lastKnownGood.json]
    pass: [COREPACK_ENABLE_STRICT, COREPACK_ENABLE_AUTO_PIN, COREPACK_ENABLE_PROJECT_SPEC,
           COREPACK_DEFAULT_TO_LATEST, COREPACK_ENABLE_DOWNLOAD_PROMPT]
    set: {COREPACK_HOME: "${FOLDER}"}

  # Left to itself, pnpm puts a store in the project, because the home is another mount.
  pnpm's store:
    folder: "~"
    not_by_path: true
    markers: [pnpm-lock.yaml, pnpm-workspace.yaml]
    write: {~/.config/pnpm/rc: "store-dir=~/.local/share/pnpm/store\n"}

  pnpm:
    folder: ["${PNPM_HOME?}", ~/.local/share/pnpm]
    programs: [pnpm]
    read: ["*", .tools/*/*]
    own: [store]
    write:
      ~/.config/pnpm/rc: "store-dir=${FOLDER}/store\nglobal-dir=~/.local/share/pnpm-global\n"
    set_at_home: {PNPM_HOME: "${FOLDER}", pnpm_config_store_dir: "${FOLDER}/store"}

  Yarn:
    folder: ~/.yarn
    read: [bin/*, lib, package.json, releases]

  Bun:
    folder: ["${BUN_INSTALL?}", ~/.bun]
    programs: [bun]
    read: [bin/*, install/global/node_modules]
    set_at_home: {BUN_INSTALL: "${FOLDER}", BUN_INSTALL_GLOBAL_DIR: "${FOLDER}/install/private"}

  Deno:
    folder: ["${DENO_INSTALL?}", ~/.deno]
    read: [bin/*]

  mise:
    folder: ["${MISE_DATA_DIR?}", ~/.local/share/mise]
    programs: [mise]
    read: [bin, installs/*/*, plugins/*]
    copy: [shims, migrations, installs/.mise-*, installs/*/.mise.backend*, ~/.tool-versions,
           ~/.local/state/mise/trusted-configs, ~/.local/state/mise/ignored-configs]
    settings:
      ~/.config/mise/config.toml: &mise
        format: toml
        keep: '(tools|settings|alias|tool_alias|plugins|min_version)(/.*)?'
      ~/.config/mise/conf.d/*.toml: *mise
      ~/.config/mise.toml: *mise
      ~/.config/mise/settings.toml: {format: toml, keep: ".*"}
    above:
      - .tool-versions
      - .nvmrc
      - .node-version
      - .python-version
      - {mise.toml: *mise, .mise.toml: *mise, mise.local.toml: *mise, .mise.local.toml: *mise}
    pass: ["MISE_*_VERSION", MISE_ENV, MISE_TRUSTED_CONFIG_PATHS, MISE_EXPERIMENTAL]
    set: {MISE_DATA_DIR: "${FOLDER}"}

  asdf:
    folder: ["${ASDF_DATA_DIR?}", ~/.asdf]
    programs: [asdf]
    read: [bin, lib, libexec, completions, asdf.sh, defaults, version.txt, help.txt, plugins/*,
           installs/*/*]
    copy: [shims, ~/.tool-versions, ~/.asdfrc]
    above: [.tool-versions, .nvmrc, .node-version, .python-version, .ruby-version]
    pass: ["ASDF_*_VERSION", ASDF_DIR]
    set: {ASDF_DATA_DIR: "${FOLDER}"}

  rbenv:
    folder: ["${RBENV_ROOT?}", ~/.rbenv]
    programs: [rbenv]
    read: [bin, libexec, plugins, rbenv.d, completions, versions/*]
    copy: [shims, version]
    above: [.ruby-version]
    pass: [RBENV_VERSION]
    set: {RBENV_ROOT: "${FOLDER}"}

  Cargo:
    folder: ["${CARGO_HOME?}", ~/.cargo]
    read: [bin/*, env]

  rustup:
    folder: ["${RUSTUP_HOME?}", ~/.rustup]
    programs: [rustup, cargo]
    read: [toolchains/*]
    copy: [settings.toml, update-hashes]
    above: [rust-toolchain.toml, rust-toolchain]
    pass: [RUSTUP_TOOLCHAIN]
    set: {RUSTUP_HOME: "${FOLDER}"}

  Go's programs:
    folder: ["${GOPATH?}", ~/go]
    not_by_path: true  # projects lie here too
    programs: [go]
    read: [pkg/mod/golang.org/toolchain@*]
    copy: [pkg/mod/cache/download/golang.org/toolchain/@v/*.ziphash]
    opens: [bin]
    set_at_home: {GOPATH: "${FOLDER}"}

  Go's settings:
    folder: ~/.config/go
    programs: [go]
    settings:
      ~/.config/go/env: {format: lines, keep: 'GO(TOOLCHAIN|FLAGS|EXPERIMENT|AMD64|111MODULE)|CGO_\w+'}

  Go:
    folder: ["${GOROOT?}", ~/.local/go]
    programs: [go]
    read: [.]
    pass: [GOROOT]

  Go's versions:
    folder: ~/sdk
    programs: [go]
    read: [go*]

  SDKMAN:
    folder: ["${SDKMAN_DIR?}", ~/.sdkman]
    markers: [.sdkmanrc]
    read: [bin, src, ext, libexec, contrib, candidates/*/*]
    copy: [etc, var]
    write: {tmp/.keep: ""}
    pass: [MAVEN_HOME, GRADLE_HOME, KOTLIN_HOME, SCALA_HOME, GROOVY_HOME]
    set:
      SDKMAN_DIR: ${FOLDER}
      BASH_FUNC_sdk%%: '() { . "$SDKMAN_DIR/bin/sdkman-init.sh" && sdk "$@"; }'

  Java:
    folder: ${JAVA_HOME?}
    programs: [java, mvn, gradle]
    markers: [gradlew, mvnw]
    read: [.]
    pass: [JAVA_HOME]

  Gradle's wrapper:
    folder: ["${GRADLE_USER_HOME?}", ~/.gradle]
    markers: [gradlew]
    read: [wrapper/dists/*/*/gradle-*.ok, wrapper/dists/*/*/gradle-*/, jdks/*/]

  Maven's wrapper:
    folder: ~/.m2/wrapper
    markers: [mvnw]
    read: [dists/*/*]

  Homebrew:
    folder: [/home/linuxbrew/.linuxbrew, ~/.linuxbrew]
    read: [bin, sbin, lib, include, share, opt, Cellar, etc/ca-certificates, etc/openssl@3]

  pre-commit:
    folder: ["${PRE_COMMIT_HOME?}", ~/.cache/pre-commit]
    markers: [.pre-commit-config.yaml]
    read: [repo*]
    copy: [db.db]
    set_at_home: {PRE_COMMIT_HOME: "${FOLDER}"}

  Claude Code's own installation:
    folder: ~/.claude/local
    read: [.]

# Any other installation is a `bin` folder and these neighbours. The rest may hold credentials.
beside_bin: [lib, lib64, libexec, include, share, pyvenv.cfg, ssl/cacert.pem, ssl/cert.pem]
# It is shown whole if it lies in one of these folders, or has one of these paths.
whole_in: [~/.local/opt, ~/.local/lib, ~/.local/libexec, ~/opt, ~/.opt]
whole_with: [conda-meta, bin/m2.conf, pkg/tool, lib/jvm.cfg, jre/lib/rt.jar]
# Where one that is not whole has the first of these folders, all of them take new entries.
opens_beside_bin: [lib/node_modules, lib/node_modules/@*, bin]
# Log-ins in an installation, and what is shown in their place.
blank:
  etc/npmrc: ""
  pip.conf: ""
  .condarc: ""
  .mambarc: ""
  condarc: ""
  conda-meta/history: ""
  conda-meta/state: "{}"
  etc/conda/activate.d/env_vars.sh: ""
  conf/settings.xml: <settings/>

# What `verify` compares, in a project that has one of these files.
compared:
  - {with: [package.json, .nvmrc, .node-version], ask: [node --version, npm --version]}
  - {with: [pnpm-lock.yaml], ask: [pnpm --version]}
  - {with: [yarn.lock], ask: [yarn --version]}
  - {with: [bun.lock, bun.lockb], ask: [bun --version]}
  - with: [pyproject.toml, requirements.txt, setup.py, Pipfile, .python-version, environment.yml]
    ask: [python3 --version, python --version]
  - {with: [uv.lock], ask: [uv --version]}
  - {with: [poetry.lock], ask: [poetry --version]}
  - {with: [Cargo.toml], ask: [cargo --version, rustc --version]}
  - {with: [go.mod], ask: [go version]}
  - {with: [pom.xml], ask: [java -version, mvn --version]}
  - {with: [build.gradle, build.gradle.kts, .sdkmanrc], ask: [java -version]}
  - {with: [Gemfile, .ruby-version], ask: [ruby --version]}
  - with: [.tool-versions, mise.toml, .mise.toml]
    ask: [node --version, python --version, go version, java -version, ruby --version,
          cargo --version]
