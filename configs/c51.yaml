# C51 (Bellemare et al. 2017), as DQN Zoo runs it.
# Departures: those of `dqn-nature`.
extends: dqn-nature
returns: {kind: categorical, atoms: 51, v_min: -10, v_max: 10}
optimizer: {kind: adam, learning_rate: 2.5e-4, eps: 3.125e-4, clip: 10}
exploration: {epsilon: {end: 0.01}}
evaluation: {epsilon: 0.001}
