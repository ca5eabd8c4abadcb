# Downloads with npm, pnpm, Yarn and Bun. Their caches are in the private home.
version: 1
network:
  registries: [npm, pnpm, yarn, bun]
env:
  pass: [NODE_ENV]
