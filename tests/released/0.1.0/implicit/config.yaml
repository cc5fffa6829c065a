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
  reward_clip: 1.0
  game: pong
  frame_skip: 4
  history: 4
  size: [36, 36]
  noop_max: 0
  sticky: 0.25
  life_terminal: false
  fire_on_reset: false
  max_frames: 108000
  full_action_set: false
  mode: null
  difficulty: null
network:
  encoder:
    kind: conv
    layers: [[4, 8, 4], [4, 4, 2]]
  hidden: 8
  dueling: none
  noisy: false
  sigma: 0.1
  layer_norm: false
  init: fan_in
  output_gain: 1.0
  input_scale: null
  centered: false
  ranged: false
returns:
  kappa: 1.0
  priority: loss
  kind: implicit-quantile
  samples: 64
  target_samples: 64
  policy_samples: 32
  cosines: 4
bootstrap:
  kind: munchausen
  tau: 0.03
  alpha: 0.9
  floor: -1.0
  bonus_from: target
replay:
  capacity: 2000
  n_step: 1
  alpha: 0.0
  beta:
    kind: linear
    start: 0.4
    end: 1.0
    span: null
    unit: steps
    factor: null
    after_warmup: true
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
  learning_rate: 6.25e-05
  clip: 10.0
  clip_scope: global
  weight_decay: 0.0
  sigma_decay: 0.0
  kind: rmsprop
  eps: 9.765625e-06
  decay: 0.95
target:
  kind: copy
  period: 8000
  unit: steps
exploration:
  random_warmup: false
  kind: epsilon
  epsilon:
    kind: linear
    start: 1.0
    end: 0.01
    span: 250000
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
  epsilon: 0.001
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
  snapshot_period: 128
  unit: steps
initial:
  model: null
  replay: null
