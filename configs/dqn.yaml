# DQN with Adam and a squared loss, as Dopamine's JAX agent has it, with sticky actions.
# Departures: 8 environments at the same replay ratio; unpadded convolutions.
extends: rainbow
env: {sticky: 0.25, life_terminal: false, noop_max: 0}
# With smaller initial weights, the first gradients are far below Adam's ε and learning starts late.
network: {dueling: none, noisy: false, init: xavier}
returns: {kind: scalar, loss: squared}
bootstrap: greedy
replay: {n_step: 1, alpha: 0}
optimizer: {clip: null}
exploration: {kind: epsilon, epsilon: {start: 1, end: 0.01, span: 250k}}
evaluation: {period: 250k}
