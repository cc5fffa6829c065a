# DQN (Mnih et al. 2015) with centred RMSProp, as DQN Zoo runs it.
# Departures: 8 environments at the same replay ratio; area resizing.
extends: rainbow
network: {dueling: none, noisy: false}
returns: {kind: scalar, loss: huber}
bootstrap: greedy
replay: {n_step: 1, alpha: 0}
learning: {warmup_steps: 50k}
optimizer: {kind: rmsprop, learning_rate: 2.5e-4, eps: 9.765625e-6, decay: 0.95, clip: null}
target: {period: 10k}
exploration: {kind: epsilon, epsilon: {start: 1, end: 0.1, span: 1M}}
evaluation: {period: 250k, epsilon: 0.05}
