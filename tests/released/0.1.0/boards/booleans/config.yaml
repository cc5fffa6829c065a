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
    cells: booleans
  eval_kwargs: {}
  history: 1
  size: null
  grey: false
  max_steps: null
network:
  encoder:
    kind: mlp
    layers: [4]
  hidden: 4
  dueling: none
  noisy: false
  sigma: 0.1
  layer_norm: true
  init: fan_in
  output_gain: 1.0
  input_scale: null
  centered: true
  ranged: true
returns:
  kind: scalar
  loss: huber
  priority: error
bootstrap:
  kind: double
replay:
  capacity: 2000
  n_step: 5
  alpha: 0.0
  beta: 0.5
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
    start: 0.002
    end: 0.0003
    span: 100000
    unit: steps
    factor: null
    after_warmup: true
  clip: 10.0
  clip_scope: global
  weight_decay: 0.0
  sigma_decay: 0.0
  kind: adam
  eps: 1.0e-05
  betas: [0.9, 0.999]
target:
  kind: copy
  period: 20
  unit: updates
exploration:
  random_warmup: false
  kind: epsilon
  epsilon:
    kind: linear
    start: 1.0
    end: 0.02
    span: 15000
    unit: steps
    factor: null
    after_warmup: true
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
  epsilon: 0.0
  noise: false
  max_steps: 100
  states: 16
  max_share: null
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
