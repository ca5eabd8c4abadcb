# `stockade login claude`
command: [claude, auth, login]
file: ~/.claude/.credentials.json
token_url: https://platform.claude.com/v1/oauth/token
refresh_as: json
hosts: [api.anthropic.com:443, mcp-proxy.anthropic.com:443]
deny:
  # With the token, this would hand the sandbox a real API key.
  - {host: api.anthropic.com, paths: [/api/oauth/claude_cli/create_api_key]}
keep:
  ~/.claude.json: [oauthAccount]
defaults:
  ~/.claude.json: {hasCompletedOnboarding: true}  # its first start would ask to log in again
moved:
  ~/.claude.json: ${CLAUDE_CONFIG_DIR?}/.claude.json
sandbox:
  env:
    deny: [CLAUDE_CONFIG_DIR]
