# The default for Gymnasium environments that give vectors. The recipe is this project's own.
# Returns are scalar because nothing is known of the rewards' scale.
extends: rainbow
steps: 100k
env: {count: 8}
network: {encoder: {kind: mlp, layers: [128]}, hidden: 128, dueling: shared, noisy: false}
returns: {kind: scalar, loss: squared}
replay: {capacity: 100k, n_step: 5, alpha: 0, beta: 0.5}
learning: {batch_size: 128, warmup_steps: 1000, steps_per_update: 8}
optimizer: {learning_rate: 1e-3, eps: 1e-5}
target: {period: 100, unit: updates}
exploration: {kind: epsilon, epsilon: {start: 1, end: 0.02, span: 15k}}
evaluation: {period: 5000, episodes: 20, epsilon: 0}
