"""Atari and Gymnasium environments, stepped side by side here or in worker processes."""
