"""Q-networks, in plain PyTorch.

Observations pass through `inputs`, an encoder from `encoders` and a head from `heads`; `network`
joins the three. After the encoder, every tensor leads with an axis of M ensemble members. An
ordinary agent is an ensemble of one.
"""
