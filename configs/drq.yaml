# DrQ(ε) (Kostrikov et al. 2020; Agarwal et al. 2021), as Dopamine runs it on Atari 100k.
# Departures: unpadded convolutions; value and advantage each have a hidden layer, as in DrQ's
# paper; `network.init` is `fan_in`, where Dopamine has `xavier`.
extends: [rainbow, atari100k]
network: {noisy: false}
returns: {kind: scalar, loss: huber}
replay: {n_step: 10, alpha: 0}
learning: {steps_per_update: 1}
optimizer: {learning_rate: 1e-4, clip: null}
target: {period: 1, unit: updates}
exploration: {kind: epsilon, epsilon: {start: 1, end: 0.01, span: 5000}}
augmentation: [{kind: shift, pixels: 4}, {kind: intensity, scale: 0.05}]
