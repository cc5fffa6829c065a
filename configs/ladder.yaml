# Plain DQN, the first of the series of agents in mwritescode/data-efficient-rl.
# docs/presets.md has the settings of the later ones. Departures: the budget includes the warm-up;
# the target starts as a copy; uniform sampling is stratified; ε decays from the end of the warm-up.
extends: rainbow
steps: 120k
env: {count: 1, life_terminal: false, reward_clip: sign, max_frames: 432k}
network: {dueling: none, noisy: false}
returns: {kind: scalar, loss: huber, priority: loss}
bootstrap: greedy
replay: {capacity: 100k, n_step: 1, alpha: 0, priority_offset: 0.01}
learning: {steps_per_update: 1}
optimizer: {eps: 1e-7, clip_scope: tensor}
target: {kind: polyak, rate: 0.01}
exploration: {kind: epsilon, epsilon: {start: 1, end: 0.01, span: 50k}}
evaluation: {period: 5000, episodes: 5}
