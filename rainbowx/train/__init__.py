"""One run: the loop, and the trainer that logs, evaluates and saves it."""
