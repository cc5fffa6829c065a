# IQN (Dabney et al. 2018), as DQN Zoo runs it.
# Departures: those of `dqn-nature`; the cosines' frequencies start at 0, as in the paper;
# evaluation uses evenly spaced fractions.
extends: qr
returns: {kind: implicit-quantile, samples: 64, target_samples: 64, policy_samples: 64}
learning: {warmup_steps: 20k}
optimizer: {clip: null}
