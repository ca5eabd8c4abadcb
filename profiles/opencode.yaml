# opencode, with Anthropic or OpenAI. Applied whenever the command is named `opencode`.
version: 1
network:
  trusted:
    - api.anthropic.com:443
    - host: "${ANTHROPIC_BASE_URL?}"
    - api.openai.com:443
    - host: "${OPENAI_BASE_URL?}"
credentials:
  - name: ANTHROPIC_API_KEY
    hosts: [api.anthropic.com:443, host: "${ANTHROPIC_BASE_URL?}"]
    optional: true
    exclusive: true
  - name: OPENAI_API_KEY
    hosts: [api.openai.com:443, host: "${OPENAI_BASE_URL?}"]
    optional: true
    exclusive: true
env:
  pass: [ANTHROPIC_BASE_URL, OPENAI_BASE_URL]
  set:
    OPENCODE_DISABLE_MODELS_FETCH: 1
    OPENCODE_DISABLE_AUTOUPDATE: 1
agent:
  folders: {XDG_CONFIG_HOME: ~/.config, XDG_DATA_HOME: ~/.local/share, XDG_CACHE_HOME: ~/.cache,
            XDG_STATE_HOME: ~/.local/state, OPENCODE_CONFIG_DIR: ~/.config/opencode}
  instructions:
    file: ~/.config/opencode/AGENTS.md
    from: [~/.config/opencode/AGENTS.md, ~/.claude/CLAUDE.md]
  carry: [~/.config/opencode/agent, ~/.config/opencode/agents, ~/.config/opencode/command,
          ~/.config/opencode/commands, ~/.config/opencode/skill, ~/.config/opencode/skills,
          ~/.config/opencode/themes, ~/.claude/skills, ~/.agents/skills]
  code: [~/.config/opencode/plugin, ~/.config/opencode/plugins, ~/.config/opencode/tool,
         ~/.config/opencode/tools, ~/.config/opencode/node_modules, ~/.cache/opencode/packages]
  login: [~/.local/share/opencode/auth.json]
  settings:
    - file: ~/.config/opencode/opencode.json
      commands: &commands [plugin.*, formatter.*.command, lsp.*.command]
      paths: &paths [instructions]
      servers: [mcp.*]
      reference: "{env:NAME}"
    - file: ~/.config/opencode/opencode.jsonc
      commands: *commands
      paths: *paths
      servers: [mcp.*]
      reference: "{env:NAME}"
    - {file: ~/.config/opencode/tui.json}
    - {file: ~/.local/state/opencode/model.json}
    - {file: ~/.local/state/opencode/kv.json}
    # It would install its plug-in library there at each start.
    - {file: ~/.config/opencode/.npmrc, keep: [], set: {offline: true}}
  history:
    # One database has every project's conversations, and tokens. Other tables stay empty.
    - in: ~/.local/share/opencode/opencode.db
      rows:
        migration: "1"
        data_migration: "1"
        session: "instr(directory || '/', :project || '/') = 1"
        project: id IN (SELECT project_id FROM main.session)
        message: &ours session_id IN (SELECT id FROM main.session)
        part: *ours
        todo: *ours
        session_message: *ours
        session_input: *ours
        session_context_epoch: *ours
        event_sequence: &events aggregate_id IN (SELECT id FROM main.session)
        event: *events
  continue: {written: ~/.local/share/opencode/opencode.db*, with: [--continue]}
