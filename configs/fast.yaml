# The default: all six parts of Rainbow, retuned for wall-clock time.
# The recipe is this project's own, tuned on Pong. The protocol is the Rainbow paper's.
extends: rainbow
steps: 1M
# One worker steps 32 environments in about the time of one update.
env: {count: 32}
network:
  # Convolutions are cheap on frames that repeat, so they go deep and leave the dense layer small.
  encoder: {kind: conv, layers: [[16, 8, 4], [32, 4, 2], [48, 3, 2]]}
  hidden: 256
  dueling: shared
  layer_norm: true
  output_gain: 0.1
  # With the background subtracted, what moves stands out from the first update.
  centered: true
  input_scale: 0.0625
# Atoms 0.4 apart were too coarse for Pong. The support leans up, as few games give penalties.
returns: {v_min: -3, v_max: 7, priority: kl}
replay: {capacity: 200k, n_step: 8, beta: 0.5}
learning: {gamma: 0.98, batch_size: 64, warmup_steps: 5000, steps_per_update: 32}
optimizer: {learning_rate: {start: 1e-3, end: 4e-4, span: 500k}, eps: 1e-5}
target: {period: 40, unit: updates}
exploration:
  kind: epsilon
  random_warmup: true
  epsilon: {start: 1, end: 0.002, span: 60k, after_warmup: false}
evaluation: {period: 500k, max_share: 0.05}
