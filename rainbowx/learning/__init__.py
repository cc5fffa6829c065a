"""The one objective that every agent minimises, and its parts, in plain PyTorch.

Start with `objective`, which has one update from top to bottom. It asks `passes` for the networks'
outputs, a rule from `bootstrap` for the target, and a kind of return from `returns` for the loss.
"""
