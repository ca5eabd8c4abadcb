# aider, with Anthropic or OpenAI. Applied whenever the command is named `aider`.
version: 1
network:
  allow:
    - host: raw.githubusercontent.com:443  # its list of models, which no setting switches off
      methods: [GET]
      paths: [/BerriAI/litellm/main/model_prices_and_context_window.json]
  trusted:
    - api.anthropic.com:443
    - host: "${ANTHROPIC_API_BASE?}"
    - api.openai.com:443
    - host: "${OPENAI_API_BASE?}"
credentials:
  - name: ANTHROPIC_API_KEY
    hosts: [api.anthropic.com:443, host: "${ANTHROPIC_API_BASE?}"]
    optional: true
    exclusive: true
  - name: OPENAI_API_KEY
    hosts: [api.openai.com:443, host: "${OPENAI_API_BASE?}"]
    optional: true
    exclusive: true
env:
  pass: [ANTHROPIC_API_BASE, OPENAI_API_BASE]
  set:
    AIDER_CHECK_UPDATE: false
    AIDER_SHOW_RELEASE_NOTES: false
    AIDER_ANALYTICS: false
    LITELLM_LOCAL_MODEL_COST_MAP: "True"
agent:
  instructions: {file: ~/.aider/stockade.md, from: []}
  carry: [~/.aider.model.metadata.json]
  settings:
    - file: ~/.aider.conf.yml
      commands: [lint-cmd, test-cmd, notifications-command]
      paths: [read]
      drop:
        set-env: it may hold a secret; use env.set or credentials
        env-file: it names a file of secrets; use credentials
      set: {read: [~/.aider/stockade.md]}
    - {file: ~/.aider/installs.json}
  continue: {written: .aider.chat.history.md, with: [--restore-chat-history]}
