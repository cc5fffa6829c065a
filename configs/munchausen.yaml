# Munchausen IQN (Vieillard et al. 2020), with sticky actions.
# Departures: those of `dqn`; acting is ε-greedy, and evaluation uses evenly spaced fractions;
# the first weights are a quarter smaller than in Dopamine's IQN, and the biases are not zero.
extends: dqn
network: {init: fan_in}
returns: {kind: implicit-quantile, samples: 64, target_samples: 64, policy_samples: 32}
bootstrap: {kind: munchausen, tau: 0.03, alpha: 0.9, floor: -1}
optimizer: {learning_rate: 5e-5, eps: 3.125e-4}
