# Overlay: a run of a few seconds that still updates and evaluates. Its scores mean nothing.
overlay: true
steps: 256
env: {count: 2}
replay: {capacity: 2000}
learning: {batch_size: 8, warmup_steps: 128, steps_per_update: 8}
evaluation: {period: null, episodes: 2, max_steps: 100, states: 16}
log: {period: 64, unit: steps}
