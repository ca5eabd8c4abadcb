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
  folders: {CLAUDE_CONFIG_DIR: ~/.claude}
  instructions: {file: ~/.claude/CLAUDE.md}
  carry: [~/.claude/rules, ~/.claude/skills, ~/.claude/agents, ~/.claude/commands,
          ~/.claude/output-styles, ~/.claude/keybindings.json]
  code: [~/.claude/hooks, ~/.claude/scripts]
  project_folders: [.claude]
  login: [~/.claude/.credentials.json]
  settings:
    - file: ~/.claude/settings.json
      commands: [hooks.**.command, hooks.**.args, hooks.**.url, statusLine.command,
                 subagentStatusLine.command, fileSuggestion.command,
                 permissions.additionalDirectories.*]
      variables: [env]
      drop:
        apiKeyHelper: "it would show the key inside; add credentials: [{name: ANTHROPIC_API_KEY,
          from: {command: [PROGRAM]}, hosts: [api.anthropic.com]}]"
        awsAuthRefresh: &secret it would show a secret inside
        awsCredentialExport: *secret
        otelHeadersHelper: *secret
      unless_nested: {sandbox.enabled: false}
    - file: ["${CLAUDE_CONFIG_DIR?}/.claude.json", ~/.claude.json]
      # The rest is its account, other projects, and counters that change at each start.
      keep: [mcpServers, hasCompletedOnboarding, lastOnboardingVersion, hasSeen*, hasAcknowledged*,
             hasReset*, bypassPermissionsModeAccepted, customApiKeyResponses, lastReleaseNotesSeen,
             theme, editorMode, verbose, autoCompactEnabled, preferredNotifChannel, diffTool,
             "projects.{above}.hasTrustDialogAccepted", "projects.{project}.has*",
             "projects.{project}.allowedTools", "projects.{project}.*Mcp*Servers",
             "projects.{project}.mcpServers"]
      servers: [mcpServers.*, projects.*.mcpServers.*]
      reference: "${NAME}"
      key: ANTHROPIC_API_KEY
      key_ends: [customApiKeyResponses.*.*]
    - file: ~/.claude/plugins/installed_plugins.json
      owner: projectPath
      paths: [plugins.**.installPath]
    - file: ~/.claude/plugins/known_marketplaces.json
      paths: ["*.installLocation"]
  history:
    - {in: ~/.claude/projects, files: ["{slug}/**", "{slug}--claude-worktrees-*/**"], owner: cwd}
    - {in: ~/.claude/history.jsonl, lines: true, owner: project}
  continue: {written: ~/.claude/projects/*/*.jsonl, with: [--resume, "{id}"]}
  own_sandbox:
    files: [.claude/settings.json, .claude/settings.local.json]
    # "enabled": true, directly in the sandbox block
    on_if: '"sandbox"\s*:\s*\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*?"enabled"\s*:\s*true'
    off_by: [--settings, '{"sandbox": {"enabled": false}}']
    refuse: '\x00--settings[=\x00][^\x00]*"sandbox"[^\x00]*"enabled"\s*:\s*true'
