# The trading agent of gjoliver/atm: plain DQN, with one update after each episode.
# Departures: the position, its gain and the days left are observed; prices are not logged; layers
# have PyTorch's initial weights; the budget is a fifth, and evaluation is rarer.
steps: null
updates: 20k
env: {id: "trading:Trading", count: 1, eval_kwargs: {split: test}}
network:
  encoder: {kind: mlp, layers: [500, 500]}
  hidden: 500
  dueling: none
  noisy: false
  layer_norm: false
  centered: false
  ranged: false
returns: {kind: scalar, loss: squared}
bootstrap: greedy
replay: {capacity: 100k, n_step: 1, alpha: 0}
learning: {gamma: 0.95, batch_size: 32, warmup_steps: 32, steps_per_update: episode}
optimizer:
  eps: 2e-5
  clip: null
  learning_rate: {kind: geometric, start: 1e-4, end: 1e-6, factor: 0.1, span: 1000, unit: updates}
target: {kind: copy, period: 100, unit: updates}
exploration:
  kind: epsilon
  epsilon: {kind: geometric, start: 0.3, end: 0.02, factor: 0.95, span: 100, unit: updates}
evaluation: {period: 1000, unit: updates, episodes: 1, epsilon: 0, on_interrupt: true}
checkpoint: {snapshot_period: 5000, unit: updates}
