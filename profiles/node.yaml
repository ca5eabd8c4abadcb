# Downloads with npm. Its cache is in the private home.
version: 1
network:
  registries: [npm]
env:
  pass: [NODE_ENV]
