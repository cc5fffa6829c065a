"""Runs: building them from a config, training, evaluating, saving and resuming."""
