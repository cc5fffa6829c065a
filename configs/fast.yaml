# The default: all six parts of Rainbow, retuned for wall-clock time, with advantage learning.
# The recipe is this project's own, tuned on Pong and checked on Alien.
# The protocol is the Rainbow paper's.
extends: rainbow
steps: 1M
env: {count: 16}
network:
  # Convolutions are cheap where frames repeat, so they are deep and the dense layer is small.
  encoder: {kind: conv, layers: [[32, 8, 4], [32, 4, 2], [64, 3, 2]]}
  hidden: 256
  dueling: shared
  layer_norm: true
  output_gain: 0.1
  # Subtracting the background makes moving objects stand out from the first update on.
  centered: true
  input_scale: 0.0625
# Atoms that are close near 0 suit sparse rewards, and the support grows to suit dense ones.
returns: {v_min: null, v_max: null, spacing: log, priority: kl}
# Short n-step returns and a high priority exponent make the most of rare rewards.
replay: {capacity: 500k, n_step: 5, alpha: 0.7, beta: 0.4}
# Advantage learning widens the action gaps, so they survive the errors of a high learning rate.
learning: {advantage: 0.5, batch_size: 64, warmup_steps: 5000, steps_per_update: 16}
optimizer:
  learning_rate: {start: 1e-3, end: 2.5e-4, span: 200k}
  eps: 1e-5
  weight_decay: 0.1
  # Without decay, σ grows to half the size of the weights at this learning rate.
  sigma_decay: 5
target: {period: 40, unit: updates}
exploration:
  kind: epsilon
  random_warmup: true
  epsilon: {start: 1, end: 0.002, span: 30k, after_warmup: false}
evaluation: {period: 500k, max_share: 0.05}
