"""Several agents, each in its own sandbox: the Rule of Two, and the runner."""
