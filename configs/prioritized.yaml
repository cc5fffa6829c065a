# Double DQN with proportional prioritized replay (Schaul et al. 2016), as DQN Zoo runs it.
# Departures: those of `double`; sampling is stratified, with no uniform samples mixed in.
extends: double
replay: {alpha: 0.6}
optimizer: {learning_rate: 6.25e-5, eps: 6.103515625e-7}
