# Downloads with cargo. Its cache is in the private home.
version: 1
network:
  registries: [cargo]
