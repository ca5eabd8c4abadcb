"""Probes a real sandbox. What is expected comes from the policy, what is observed from the kernel.

Each group of probes is a module whose `probes` yields them; `inside` carries them out.
"""
