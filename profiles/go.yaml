# Downloads with go. Its cache is in the private home.
version: 1
network:
  registries: [go]
env:
  pass: [GOFLAGS, GOPRIVATE, GONOSUMDB]
