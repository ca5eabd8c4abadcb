"""The Rule of Two over a graph's plans. A check starts no agent and sends nothing."""
