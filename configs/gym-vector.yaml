# The default for Gymnasium environments that give vectors. The recipe is this project's own.
# The scale of the observations is unknown, so each input is normalised by its range in the warm-up.
extends: rainbow
steps: 100k
env: {count: 16}
network:
  encoder: {kind: mlp, layers: [128]}
  hidden: 128
  dueling: none
  noisy: false
  layer_norm: true
  centered: true
  ranged: true
# The squared loss fits the mean return. Huber's would fit the median, and ignore rare rewards.
returns: {kind: scalar, loss: squared}
replay: {capacity: 100k, n_step: 5, alpha: 0, beta: 0.5}
learning: {batch_size: 128, warmup_steps: 2000, steps_per_update: 16}
optimizer: {learning_rate: {start: 2e-3, end: 3e-4, span: 100k}, eps: 1e-5}
target: {period: 20, unit: updates}
exploration: {kind: epsilon, epsilon: {start: 1, end: 0.02, span: 15k}}
evaluation: {period: 5000, episodes: 20, epsilon: 0}
