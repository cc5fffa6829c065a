# Rainbow (Hessel et al. 2018), with the defaults of Kaixhin/Rainbow.
# Departures: 8 environments at the same replay ratio; area resizing after the max of two frames;
# the frame cap truncates; each environment acts under fresh noise at every step.
steps: 50M
env: {count: 8, sticky: 0, life_terminal: true, noop_max: 30, reward_clip: 1}
network: {encoder: nature, hidden: 512, dueling: separate, noisy: true, sigma: 0.1}
returns: {kind: categorical, atoms: 51, v_min: -10, v_max: 10, priority: loss}
bootstrap: double
replay: {capacity: 1M, n_step: 3, alpha: 0.5, beta: {start: 0.4, end: 1}}
learning: {gamma: 0.99, batch_size: 32, warmup_steps: 20k, steps_per_update: 4}
optimizer: {kind: adam, learning_rate: 6.25e-5, eps: 1.5e-4, clip: 10}
target: {kind: copy, period: 8000, unit: steps}
evaluation: {period: 100k, episodes: 10, epsilon: 0.001}
