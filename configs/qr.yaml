# QR-DQN (Dabney et al. 2017), as DQN Zoo runs it.
# Departures: those of `dqn-nature`.
extends: c51
returns: {kind: quantile, quantiles: 201, kappa: 1}
optimizer: {learning_rate: 5e-5}
