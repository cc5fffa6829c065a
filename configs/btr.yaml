# Beyond The Rainbow (Clark et al. 2025): IMPALA, spectral norm and Munchausen IQN.
# It follows the authors' final code. Departures: ε is not turned off halfway through the run, nor
# in evaluation; the Munchausen bonus samples its own quantile fractions; evaluation uses evenly
# spaced fractions.
extends: [rainbow, sticky]
env: {count: 64}
network: {encoder: {kind: impala, width: 2, spectral: true, pool: 6}, sigma: 0.5}
returns:
  {kind: implicit-quantile, samples: 8, target_samples: 8, policy_samples: 8, priority: error}
bootstrap: {kind: munchausen, tau: 0.03, alpha: 0.9, floor: -1, bonus_from: online}
replay: {capacity: 1048576, alpha: 0.2, beta: 0.2, priority_offset: 1e-6}
learning: {gamma: 0.997, batch_size: 256, warmup_steps: 200k, steps_per_update: 64}
optimizer: {learning_rate: 1e-4, eps: 1.953125e-5}
target: {period: 500, unit: updates}
exploration: {kind: epsilon, epsilon: {kind: exponential, start: 1, end: 0.01, span: 2M}}
evaluation: {period: 250k, episodes: 100, epsilon: 0.01}
