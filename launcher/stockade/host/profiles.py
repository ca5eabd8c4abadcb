"""Loads a policy on this machine: the layers, with trust in the project's and the registries."""

from stockade.policy.layers import check, load, load_project

__all__ = ["check", "load", "load_project"]
