# `stockade login codex`
command: [codex, login]
file: ~/.codex/auth.json
key_field: OPENAI_API_KEY
token_url: https://auth.openai.com/oauth/token
refresh_as: json
hosts: [chatgpt.com:443, "*.chatgpt.com:443", api.openai.com:443]
sandbox:
  network:
    publish: [1455]  # where the browser calls back
  env:
    deny: [CODEX_HOME]
