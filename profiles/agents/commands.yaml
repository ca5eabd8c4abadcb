# What Stockade knows of the commands in an agent's settings, such as hooks and MCP servers.

# A file that a command names is readable inside if it is executable, or ends like this.
scripts: [.sh, .bash, .zsh, .fish, .py, .js, .mjs, .cjs, .ts, .mts, .rb, .pl, .php, .lua, .jar, .jq]

# If one of these lies beside a script, or a little above it, the script is part of a package.
manifests: [package.json, pyproject.toml, deno.json]
beside_manifest: [node_modules, .venv, uv.lock, .python-version, tsconfig.json, src, dist, build, lib]

# Programs that fetch what they run, and the registry that they need, with its profile.
fetchers:
  npx: [npm, node]
  bunx: [npm, node]
  pnpx: [npm, node]
  uvx: [pip, python]
  pipx: [pip, python]

# Programs that only pass work to a service of the host's.
outsiders: [docker, podman, notify-send, systemctl, paplay]

# The host that a well-known variable's secret is for, unless a URL is given beside it.
hosts:
  BRAVE_API_KEY: api.search.brave.com
  CONTEXT7_API_KEY: context7.com
  EXA_API_KEY: api.exa.ai
  FIGMA_API_KEY: api.figma.com
  FIRECRAWL_API_KEY: api.firecrawl.dev
  GH_TOKEN: api.github.com
  GITHUB_PERSONAL_ACCESS_TOKEN: api.github.com
  GITHUB_TOKEN: api.github.com
  GITLAB_PERSONAL_ACCESS_TOKEN: gitlab.com
  LINEAR_API_KEY: api.linear.app
  NOTION_TOKEN: api.notion.com
  OPENAI_API_KEY: api.openai.com
  PERPLEXITY_API_KEY: api.perplexity.ai
  SLACK_BOT_TOKEN: slack.com
  STRIPE_SECRET_KEY: api.stripe.com
  TAVILY_API_KEY: api.tavily.com
