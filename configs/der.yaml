# Data-efficient Rainbow (van Hasselt et al. 2019), as Kaixhin/Rainbow runs it.
# Departures: those of `rainbow`, but with one environment.
extends: rainbow
steps: 100k
env: {count: 1}
network: {encoder: data-efficient, hidden: 256}
replay: {capacity: 100k, n_step: 20}
learning: {warmup_steps: 1600, steps_per_update: 1}
optimizer: {learning_rate: 1e-4}
target: {period: 2000}
evaluation: {period: 10k}
