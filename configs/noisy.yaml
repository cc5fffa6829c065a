# `double` with the noisy layers of Fortunato et al. 2018 in place of ε.
# Departures: nothing else changes; σ₀ is the 0.1 of `rainbow`, where the paper has 0.5.
extends: double
network: {noisy: true}
exploration: noise
