"""Several sandboxed agents: `check` applies the Rule of Two, and `execute` runs them.

No agent starts unless the whole graph passes.
"""
