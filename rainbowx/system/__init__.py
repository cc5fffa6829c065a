"""Helpers for every layer: the machine, imports, optional packages, numbers and packed arrays."""
