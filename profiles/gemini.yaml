# Gemini CLI. Applied whenever the command is named `gemini`.
version: 1
network:
  trusted:
    - oauth2.googleapis.com:443  # logging in
    - cloudcode-pa.googleapis.com:443  # a subscription's requests
    - generativelanguage.googleapis.com:443
    - host: "${GOOGLE_GEMINI_BASE_URL?}"
credentials:
  - name: GEMINI_API_KEY
    hosts: [generativelanguage.googleapis.com:443, host: "${GOOGLE_GEMINI_BASE_URL?}"]
    optional: true
    exclusive: true
env:
  pass: [GOOGLE_GEMINI_BASE_URL, GOOGLE_CLOUD_PROJECT, GEMINI_MODEL]
  set:
    GEMINI_SANDBOX: false  # its own needs a container engine
agent:
  carry: [~/.gemini/GEMINI.md, ~/.gemini/commands, ~/.gemini/skills, ~/.agents/skills]
  login: [~/.gemini/oauth_creds.json]
  settings:
    - file: ~/.gemini/settings.json
      drop: [mcpServers, hooks, telemetry]
      set:
        privacy.usageStatisticsEnabled: false
        general.enableAutoUpdate: false
        general.enableAutoUpdateNotification: false
