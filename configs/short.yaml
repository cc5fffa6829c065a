# Overlay: the million-step budget and schedules of Zhang-Yiiliin/5446-Project.
# Departures: ε decays smoothly rather than in steps, and replaces the agent's exploration; the
# learning rate is the 1e-4 of its later agents (it gives `dqn` and `double` 1e-5).
overlay: true
steps: 1M
env: {count: 1}
replay: {capacity: 100k, beta: {start: 0.4, end: 1, span: 100k}}
learning: {warmup_steps: 10k, steps_per_update: 1}
optimizer: {learning_rate: 1e-4}
target: {kind: copy, period: 1000, unit: steps}
exploration:
  kind: epsilon
  epsilon: {kind: geometric, start: 1, end: 0.01, factor: 0.999, span: 500, after_warmup: false}
checkpoint: {snapshot_period: 50k}
