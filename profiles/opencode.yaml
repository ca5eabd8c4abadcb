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
  carry: [~/.config/opencode/AGENTS.md, ~/.config/opencode/agents, ~/.config/opencode/commands,
          ~/.config/opencode/skills]
  login: [~/.local/share/opencode/auth.json]
  settings:
    - {file: ~/.config/opencode/opencode.json, drop: [mcp, plugin]}
    - {file: ~/.config/opencode/opencode.jsonc, drop: [mcp, plugin]}
    # It would install its plug-in library there at each start.
    - {file: ~/.config/opencode/.npmrc, set: {offline: true}}
