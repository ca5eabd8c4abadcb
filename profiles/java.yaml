# Downloads with Maven and Gradle. Their caches are in the private home.
version: 1
network:
  registries: [maven, gradle]
