# Codex. Applied whenever the command is named `codex`.
version: 1
network:
  trusted:
    - api.openai.com:443
    - host: "${OPENAI_BASE_URL?}"  # Codex itself needs: -c openai_base_url=URL
    - auth.openai.com:443  # logging in
    - chatgpt.com:443  # a subscription's requests
credentials:
  - name: CODEX_API_KEY
    hosts: &api [api.openai.com:443, host: "${OPENAI_BASE_URL?}"]
    optional: true
    exclusive: true
  - {name: OPENAI_API_KEY, hosts: *api, optional: true, exclusive: true}
agent:
  folders: {CODEX_HOME: ~/.codex}
  instructions: {file: ~/.codex/AGENTS.md, from: [~/.codex/AGENTS.override.md, ~/.codex/AGENTS.md]}
  carry: [~/.codex/prompts, ~/.codex/rules, ~/.codex/agents, ~/.agents/skills]
  code: [~/.codex/hooks, ~/.codex/plugins/cache]
  login: [~/.codex/auth.json]
  settings:
    - file: ~/.codex/config.toml
      commands: [notify, hooks.**.command]
      paths: [model_instructions_file, marketplaces.*.source]
      servers: [mcp_servers.*]
      variables: [shell_environment_policy.set]
      drop:
        "projects.{other}": ""
        cli_auth_credentials_store: ""  # no keyring can be reached inside
        mcp_oauth_credentials_store: ""
        shell_environment_policy.inherit: ""  # commands need the gateway's variables
        shell_environment_policy.include_only: ""
        otel: it would send telemetry, often with a secret
      set:
        analytics.enabled: false
        tui.show_tooltips: false  # it fetches them
        check_for_update_on_startup: false
        features.api_key_model_discovery: false
        features.daemon_auto_start: false
      # With plug-ins on, it tries to fetch its vendor's list of them at each start.
      unless_has: {plugins: {features.plugins: false}}
      unless_nested: {sandbox_mode: danger-full-access, default_permissions: ""}
    - file: ~/.codex/hooks.json
      commands: [hooks.**.command]
  history:
    - {in: ~/.codex/sessions, files: ["*/*/*/*.jsonl"], owner: cwd}
  continue: {written: ~/.codex/sessions/*/*/*/*.jsonl, with: [resume, "{id}"]}
  own_sandbox:
    files: [.codex/config.toml]
    on_if: 'sandbox_mode *= *.(read-only|workspace-write)|default_permissions *='
    off_by: --config=sandbox_mode="danger-full-access"
    refuse: '\x00(--full-auto|(-s\x00?|--sandbox[=\x00]|sandbox_mode=.?)(read-only|workspace-write).?)(\x00|$)'
