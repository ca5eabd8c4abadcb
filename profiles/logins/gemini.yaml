# `stockade login gemini`
command: [gemini, --list-sessions]  # it has no log-in command; this logs in first, and then ends
terminal: true
file: ~/.gemini/oauth_creds.json
token_url: https://oauth2.googleapis.com/token
refresh_as: form
# The token is good for all of Google Cloud, so it goes no further than Gemini needs.
hosts:
  - cloudcode-pa.googleapis.com:443
  - {host: "oauth2.googleapis.com:443", paths: [/tokeninfo]}
login_hosts:
  - {host: "www.googleapis.com:443", methods: [GET], paths: [/oauth2/v2/userinfo]}
keep:
  ~/.gemini/google_accounts.json: [active]
defaults:
  ~/.gemini/settings.json: {security.auth.selectedType: oauth-personal}
sandbox:
  env:
    deny: [GEMINI_CLI_HOME, GEMINI_FORCE_ENCRYPTED_FILE_STORAGE]
