# The default: all six parts of Rainbow, retuned for wall-clock time.
# The recipe is this project's own. The protocol is the Rainbow paper's.
extends: rainbow
steps: 1M
env: {count: 16}
network:
  encoder: {kind: conv, layers: [[16, 4, 4], [32, 3, 3]]}
  hidden: 256
  dueling: shared
  layer_norm: true
  output_gain: 0.1
  # With the background subtracted, what moves stands out from the first update.
  centered: true
  input_scale: 0.015625
returns: {priority: kl}
replay: {capacity: 200k, n_step: 5, beta: 0.5}
learning: {batch_size: 64, warmup_steps: 5000, steps_per_update: 16}
optimizer: {learning_rate: 5e-4, eps: 1e-5}
target: {period: 250, unit: updates}
exploration:
  kind: epsilon
  random_warmup: true
  epsilon: {start: 1, end: 0.005, span: 40k, after_warmup: false}
evaluation: {period: 250k, max_share: 0.1}
