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
  folders: {GEMINI_CLI_HOME: "~"}
  instructions: {file: ~/.gemini/GEMINI.md}
  carry: [~/.gemini/AGENTS.md, ~/.gemini/commands, ~/.gemini/skills, ~/.gemini/agents,
          ~/.gemini/policies, ~/.gemini/keybindings.json, ~/.agents/skills]
  code: [~/.gemini/hooks, ~/.gemini/extensions]
  login: [~/.gemini/oauth_creds.json]
  settings:
    - file: ~/.gemini/settings.json
      commands: [hooks.**.command, tools.discoveryCommand, tools.callCommand,
                 context.includeDirectories.*]
      servers: [mcpServers.*]
      reference: "${NAME}"
      drop: {telemetry: "it would send telemetry"}
      set:
        privacy.usageStatisticsEnabled: false
        general.enableAutoUpdate: false
        general.enableAutoUpdateNotification: false
    - {file: ~/.gemini/trustedFolders.json, keep: ["{project}", "{above}"]}
    - {file: ~/.gemini/trusted_hooks.json, keep: ["{project}"]}
    - {file: ~/.gemini/projects.json, keep: ["projects.{project}"]}
    - {file: ~/.gemini/state.json}
    - {each: ~/.gemini/extensions, file: .gemini-extension-install.json, when: {type: link},
       paths: [source]}
  history:
    - in: ~/.gemini/tmp
      files: ["*/chats/**", "*/logs.json", "*/checkpoint*.json"]
      marker: .project_root
  continue: {written: ~/.gemini/tmp/*/chats/*, with: [--resume, latest]}
