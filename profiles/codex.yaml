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
  carry: [~/.codex/AGENTS.md, ~/.codex/prompts, ~/.codex/rules, ~/.agents/skills]
  login: [~/.codex/auth.json]
  settings:
    - file: ~/.codex/config.toml
      drop: [mcp_servers, notify, shell_environment_policy, otel]
      set:
        analytics.enabled: false
        check_for_update_on_startup: false
        features.plugins: false
        features.api_key_model_discovery: false
        features.daemon_auto_start: false
      unless_nested: {sandbox_mode: danger-full-access}
  own_sandbox:
    files: [.codex/config.toml]
    on_if: 'sandbox_mode *= *.(read-only|workspace-write)'
    off_by: --config=sandbox_mode="danger-full-access"
    refuse: '\x00(--full-auto|(-s\x00?|--sandbox[=\x00]|sandbox_mode=.?)(read-only|workspace-write).?)(\x00|$)'
