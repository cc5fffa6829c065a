"""Refusing sizes that cannot fit in the memory, before anything of that size is made.

Every estimate is a lower bound, so that nothing that fits is refused.
"""

from math import ceil, prod
from typing import NamedTuple

from rainbowx.config import agent
from rainbowx.config.schema import Config
from rainbowx.envs.interface import ObservationSpec
from rainbowx.errors import InputError
from rainbowx.nets.encoders import DATA_EFFICIENT, NATURE
from rainbowx.system.machine import free_memory_bytes

FLOAT_BYTES = 4
COPIES_OF_WEIGHTS = 4
"""The weights, their gradients and the optimiser's two moments."""


class NetworkSize(NamedTuple):
    """The numbers that one member holds, and that it computes for each observation."""

    weights: int
    activations: int


def check_sizes(config: Config, spec: ObservationSpec, on_cpu: bool) -> None:
    """Raises InputError, which names the largest part and the settings that decide its size."""
    size, members = network_size(config, spec), config.ensemble.members
    obs_bytes = spec.history * prod(spec.frame_shape) * spec.dtype.itemsize
    sample_bytes = 2 * obs_bytes + on_cpu * FLOAT_BYTES * size.activations
    batches = 1 if config.ensemble.coupling == "joint" else members
    needs = {
        ("The network", "network.encoder, network.hidden, ensemble.members or env.size"): (
            members * size.weights * FLOAT_BYTES * COPIES_OF_WEIGHTS
        ),
        ("An update", "learning.batch_size, env.size or the sizes in network and returns"): (
            config.learning.enabled * batches * config.learning.batch_size * sample_bytes
        ),
        ("Evaluation", "evaluation.states or env.size"): config.evaluation.states * obs_bytes,
    }
    (part, settings), need = max(needs.items(), key=lambda item: item[1])
    if need > (free := free_memory_bytes()):
        raise InputError(
            f"{part} needs at least {need / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is "
            f"free. Lower {settings}."
        )


def network_size(config: Config, spec: ObservationSpec) -> NetworkSize:
    """It leaves out biases, auxiliary tasks and the user's own parts."""
    network, returns = config.network, config.returns
    weights, activations, features = _encoder_size(config, spec)
    hidden = network.hidden * (2 if network.dueling == "separate" else 1)
    outputs, rows = spec.actions, 1
    if isinstance(returns, agent.CategoricalReturns):
        outputs *= returns.atoms
    elif isinstance(returns, agent.QuantileReturns):
        outputs *= returns.quantiles
    elif isinstance(returns, agent.ImplicitReturns):
        rows = max(returns.samples, returns.target_samples, returns.policy_samples)
        weights += returns.cosines * features
        activations += (
            rows * (returns.cosines + features) + returns.samples * returns.target_samples
        )
    weights += (features * hidden + network.hidden * outputs) * (1 + network.noisy)
    return NetworkSize(weights, activations + rows * (hidden + outputs))


def _encoder_size(config: Config, spec: ObservationSpec) -> tuple[int, int, int]:
    """Its weights, its activations and its features."""
    encoder, weights, activations = config.network.encoder, 0, 0
    *planes, height, width = (spec.history, *spec.frame_shape)
    channels = prod(planes)
    if isinstance(encoder, agent.MlpEncoder):
        channels, height, width = channels * height * width, 1, 1
        layers = tuple((size, 1, 1) for size in encoder.layers)
    elif isinstance(encoder, agent.ImpalaEncoder):
        for size in (16 * encoder.width, 32 * encoder.width, 32 * encoder.width):
            weights += 9 * size * (channels + 4 * size)
            activations += size * height * width
            channels, height, width = size, ceil(height / 2), ceil(width / 2)
        return weights, activations, channels * (encoder.pool or height) * (encoder.pool or width)
    elif isinstance(encoder, agent.ConvolutionalEncoder):
        layers = encoder.layers
    elif encoder.kind in ("nature", "data-efficient"):
        layers = NATURE if encoder.kind == "nature" else DATA_EFFICIENT
    else:
        return 0, 0, 1
    for size, kernel, stride in layers:
        if kernel > min(height, width):  # Building the encoder refuses this, with a better message.
            return weights, activations, 0
        weights += channels * size * kernel**2
        height, width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
        channels = size
        activations += channels * height * width
    return weights, activations, channels * height * width
