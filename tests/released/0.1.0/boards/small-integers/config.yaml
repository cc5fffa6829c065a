version: 1
seed: 0
steps: 256
updates: null
device: cpu
threads: 1
graphs: true
precision: float32
compile: false
deterministic: false
env:
  count: 2
  workers: null
  reward_clip: null
  id: tests.released.boards:Board
  kwargs:
    cells: small-integers
  eval_kwargs: {}
  history: 4
  size: null
  grey: false
  max_steps: null
network:
  encoder:
    kind: conv
    layers: [[2, 4, 4]]
  hidden: 4
  dueling: shared
  noisy: true
  sigma: 0.1
  layer_norm: true
  init: fan_in
  output_gain: 0.1
  input_scale: null
  centered: true
  ranged: false
returns:
  kind: scalar
  loss: huber
  priority: error
bootstrap:
  kind: double
replay:
  capacity: 2000
  n_step: 5
  alpha: 0.7
  beta: 0.4
  priority_offset: 0.0
learning:
  enabled: true
  gamma: 0.99
  advantage: 0.0
  batch_size: 8
  warmup_steps: 128
  steps_per_update: 8.0
  lag: 1
optimizer:
  learning_rate:
    kind: linear
    start: 0.001
    end: 0.00025
    span: 200000
    unit: steps
    factor: null
    after_warmup: true
  clip: 10.0
  clip_scope: global
  weight_decay: 0.1
  sigma_decay: 5.0
  kind: adam
  eps: 1.0e-05
  betas: [0.9, 0.999]
target:
  kind: copy
  period: 40
  unit: updates
exploration:
  random_warmup: true
  kind: epsilon
  epsilon:
    kind: linear
    start: 1.0
    end: 0.002
    span: 30000
    unit: steps
    factor: null
    after_warmup: false
augmentation: []
ensemble:
  members: 1
  coupling: shared
  member_probability: 1.0
  tasks: []
  aggregate: sum
evaluation:
  period: null
  unit: steps
  episodes: 2
  epsilon: 0.001
  noise: false
  max_steps: 100
  states: 16
  max_share: 0.05
  on_interrupt: false
  video: false
log:
  period: 8
  unit: steps
  tensorboard: false
  wandb: null
  sample_frames: false
  live: false
checkpoint:
  period_seconds: 600.0
  snapshot_period: null
  unit: steps
initial:
  model: null
  replay: null
