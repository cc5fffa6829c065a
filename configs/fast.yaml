# The default: all six parts of Rainbow, retuned for wall-clock time, with advantage learning.
# The recipe is this project's own, tuned on Pong and checked on Alien.
# The protocol is the Rainbow paper's.
extends: rainbow
steps: 1M
env: {count: 16}
network:
  # Convolutions are cheap on frames that repeat, so they go deep and leave the dense layer small.
  encoder: {kind: conv, layers: [[32, 8, 4], [32, 4, 2], [64, 3, 2]]}
  hidden: 256
  dueling: shared
  layer_norm: true
  output_gain: 0.1
  # With the background subtracted, what moves stands out from the first update.
  centered: true
  input_scale: 0.0625
# Atoms 0.1 apart near 0 suit sparse rewards, and the reach suits dense ones. Penalties are rare.
returns: {v_min: -5, v_max: 30, spacing: log, priority: kl}
# Short returns and steep priorities make the most of rare rewards.
replay: {capacity: 500k, n_step: 5, alpha: 0.7, beta: 0.4}
# Wider gaps between actions outlast the errors of a high learning rate.
learning: {advantage: 0.5, batch_size: 64, warmup_steps: 5000, steps_per_update: 16}
optimizer:
  learning_rate: {start: 1e-3, end: 2.5e-4, span: 200k}
  eps: 1e-5
  weight_decay: 0.1
  # At this rate σ would otherwise drift up to half the size of the weights.
  sigma_decay: 5
target: {period: 40, unit: updates}
exploration:
  kind: epsilon
  random_warmup: true
  epsilon: {start: 1, end: 0.002, span: 30k, after_warmup: false}
evaluation: {period: 500k, max_share: 0.05}
