# Claude Code. Applied whenever the command is named `claude`.
version: 1
network:
  allow:
    - api.anthropic.com:443
    - platform.claude.com:443  # the first interactive start, and logging in
    - host: "${ANTHROPIC_BASE_URL?}"
env:
  pass:
    - ANTHROPIC_API_KEY
    - ANTHROPIC_AUTH_TOKEN
    - CLAUDE_CODE_OAUTH_TOKEN
    - ANTHROPIC_BASE_URL
    - ANTHROPIC_MODEL
    - "ANTHROPIC_DEFAULT_*_MODEL"
  set:
    IS_SANDBOX: 1  # without it, root may not skip the permission prompts
    # Telemetry, updates and the plugin marketplace would only be refused.
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: 1
    CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: 1
