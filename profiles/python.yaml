# Downloads with pip, uv and Poetry. Their caches are in the private home.
version: 1
network:
  registries: [pip, uv, poetry]
env:
  set:
    PIP_DISABLE_PIP_VERSION_CHECK: 1
