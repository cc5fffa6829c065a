# Double DQN (van Hasselt et al. 2016), as DQN Zoo runs it.
# Departures: those of `dqn-nature`; each action has its own output bias.
extends: dqn-nature
bootstrap: double
target: {period: 30k}
exploration: {epsilon: {end: 0.01}}
evaluation: {epsilon: 0.01}
