# Claude Code. Applied whenever the command is named `claude`.
version: 1
network:
  trusted:
    - platform.claude.com:443  # the first interactive start, and logging in
    - &api api.anthropic.com:443
    - &base {host: "${ANTHROPIC_BASE_URL?}"}
# Whichever of these is set stays outside, and is then the only key that the API may be sent.
credentials:
  - {name: ANTHROPIC_API_KEY, hosts: [*api, *base], optional: true, exclusive: true}
  - {name: ANTHROPIC_AUTH_TOKEN, hosts: [*api, *base], optional: true, exclusive: true}
  - {name: CLAUDE_CODE_OAUTH_TOKEN, hosts: [*api, *base], optional: true, exclusive: true}
env:
  pass:
    - ANTHROPIC_BASE_URL
    - ANTHROPIC_MODEL
    - "ANTHROPIC_DEFAULT_*_MODEL"
  set:
    IS_SANDBOX: 1  # without it, root may not skip the permission prompts
    # Telemetry, updates and the plugin marketplace would only be refused.
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: 1
    CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: 1
agent:
  carry: [~/.claude/CLAUDE.md, ~/.claude/rules, ~/.claude/skills, ~/.claude/agents,
          ~/.claude/commands, ~/.claude/output-styles, ~/.claude/keybindings.json]
  project_folders: [.claude]
  login: [~/.claude/.credentials.json]
  settings:
    - file: ~/.claude/settings.json
      # These run programs of the host's, or fetch from hosts that are not allowed.
      drop: [apiKeyHelper, awsAuthRefresh, awsCredentialExport, otelHeadersHelper, hooks,
             statusLine, enabledPlugins, extraKnownMarketplaces]
      unless_nested: {sandbox.enabled: false}
  own_sandbox:
    files: [.claude/settings.json, .claude/settings.local.json]
    # "enabled": true, directly in the sandbox block
    on_if: '"sandbox"\s*:\s*\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*?"enabled"\s*:\s*true'
    off_by: [--settings, '{"sandbox": {"enabled": false}}']
    refuse: '\x00--settings[=\x00][^\x00]*"sandbox"[^\x00]*"enabled"\s*:\s*true'
