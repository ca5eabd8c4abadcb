# What a hook or a git setting goes on to read, once it names one of these programs.
# A change to `settings` is reported wherever the file exists, and to `reads` only after such a call.
pre-commit:
  programs: [pre_commit, pre-commit, prek]
  settings: [.pre-commit-config.yaml, .pre-commit-config.yml, prek.toml]
lefthook:
  programs: [lefthook]
  settings: [lefthook.yml, lefthook.yaml, lefthook.toml, lefthook.json, .lefthook.yml,
             lefthook-local.yml]
  reads: [.lefthook.yaml, .lefthook.toml, .lefthook.json, lefthook.jsonc, .lefthook.jsonc,
          lefthook-local.yaml, lefthook-local.toml, lefthook-local.json, .lefthook-local.yml,
          .lefthook-local.yaml, .lefthook-local.toml, .lefthook-local.json, .config/lefthook.yml,
          .config/lefthook.yaml, .config/lefthook.toml, .config/lefthook.json,
          .config/lefthook-local.yml, .lefthook, .lefthook-local]
overcommit:
  programs: [overcommit]
  settings: [.overcommit.yml]
  reads: [.local-overcommit.yml, .git-hooks, Gemfile]
husky:
  programs: [husky, husky-run, husky.sh]
  reads: [.huskyrc, .huskyrc.json, .huskyrc.js, .huskyrc.yml, .huskyrc.yaml, husky.config.js]
lint-staged:
  programs: [lint-staged]
  reads: [package.json, .lintstagedrc, .lintstagedrc.json, .lintstagedrc.yaml, .lintstagedrc.yml,
          .lintstagedrc.js, .lintstagedrc.cjs, .lintstagedrc.mjs, lint-staged.config.js,
          lint-staged.config.cjs, lint-staged.config.mjs]
commitlint:
  programs: [commitlint]
  reads: [package.json, .commitlintrc, .commitlintrc.json, .commitlintrc.js, .commitlintrc.cjs,
          commitlint.config.js, commitlint.config.cjs, commitlint.config.mjs, commitlint.config.ts]
"a hook's package manager":
  programs: [npm, npx, pnpm, yarn, bun, bunx, husky-run]
  reads: [package.json]
make:
  programs: [make]
  reads: [Makefile, makefile, GNUmakefile]
just:
  programs: [just]
  reads: [justfile, Justfile, .justfile]
