# Downloads with pip. Its cache is in the private home.
version: 1
network:
  registries: [pip]
env:
  pass: [VIRTUAL_ENV]
  set:
    PIP_DISABLE_PIP_VERSION_CHECK: 1
