"""Stacks of convolutions over images, computed once for each distinct receptive field."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rainbowx import _kernels
from rainbowx.kernels.calls import (
    Workspace,
    array,
    empty,
    launch,
    needs_plain_backward,
    plain_gradients,
    readable,
)
from rainbowx.kernels.stacks import Stack, Stage, is_plain, is_plain_sequential, read_stack
from rainbowx.nets.encoders import Encoder
from rainbowx.nets.inputs import InputLayer
from rainbowx.nets.network import Network
from rainbowx.system.torch_internals import version_of

MOST_SHARED_SEARCHES = 16
"""Each keeps its batch alive, so a loop inside one `accelerate` block must not keep them all."""


class Images(NamedTuple):
    """The input ``(pixels - center) * scale``, which the kernel converts only where it needs to."""

    pixels: Tensor
    center: Tensor | None = None
    scale: float = 1.0

    @property
    def tensors(self) -> list[Tensor]:
        return [self.pixels] if self.center is None else [self.pixels, self.center]


class Patches(NamedTuple):
    """The distinct receptive fields of a batch."""

    images: Images
    stages: tuple[Stage, ...]
    search: _kernels.Patches


def encode(workspace: Workspace, network: Network, obs: Tensor, member: int | None = None) -> Any:
    """For `Network.encode`: the input layer and the convolutions after it, on stored bytes."""
    layer = network.input
    if not is_plain(layer, InputLayer) or layer.gain is not None or len(layer.shape) != 3:
        return None
    if obs.shape[1:] != layer.stack_shape or not readable(layer.dtype_marker):
        return None
    encoders: Any = network.encoders if member is None else [network.encoders[member]]
    if not all(is_plain(e, Encoder) and is_plain_sequential(e.layers) for e in encoders):
        return None
    images = Images(obs.reshape(-1, *layer.shape), layer.center, layer.scale)
    stacks = [read_stack(encoder.layers) for encoder in encoders]
    if not all(stack and _fits(images, stack) for stack in stacks):
        return None
    searches = [stack and _shared_search(workspace, images, stack.stages) for stack in stacks]
    return list(map(_run, stacks, searches)) if all(searches) else None


def sequential_forward(workspace: Workspace, sequential: nn.Sequential, input: Any) -> Any:
    """For `nn.Sequential.forward`, wherever in a user's encoder it is."""
    if not readable(input) or input.dim() != 4 or not (stack := read_stack(sequential)):
        return None
    # The kernel's output is channels-last, as PyTorch's is for such an input.
    if not input.is_contiguous(memory_format=torch.channels_last):
        return None
    images = Images(input)
    patches = _search(images, stack.stages) if _fits(images, stack) else None
    return patches and _run(stack, patches)


def _shared_search(
    workspace: Workspace, images: Images, stages: tuple[Stage, ...]
) -> Patches | None:
    """The online network, the target and an ensemble's members often read the same batch."""
    constants, searches = images.tensors, workspace.patches
    places = [(t.data_ptr(), t.shape, t.stride(), t.dtype, version_of(t)) for t in constants]
    key = (stages, images.scale, *places)
    # A user's code can write through NumPy or `.data`, which a tensor's version does not count.
    contents = None if workspace.built_in else [t.numpy().tobytes() for t in constants]
    if key not in searches or searches[key][0] != contents:
        searches[key] = contents, _search(images, stages)
        if len(searches) > MOST_SHARED_SEARCHES:
            del searches[next(iter(searches))]
    return searches[key][1]


def _search(images: Images, stages: tuple[Stage, ...]) -> Patches | None:
    pixels, center, scale = images
    mean = None if center is None else array(center.expand(pixels.shape[1:]))
    try:
        search = _kernels.Patches(array(pixels), mean, scale, stages)
    except ValueError:  # A window is larger than the images, or than the kernel allows.
        return None
    launch(search.find, torch.get_num_threads())
    return Patches(images, stages, search)


def _fits(images: Images, stack: Stack) -> bool:
    """Whether the kernel can take these images, and the stack's weights."""
    pixels, *center = images.tensors
    if any(t.requires_grad for t in images.tensors) or not isinstance(images.scale, int | float):
        return False
    if not (readable(*center) and (readable(pixels) or readable(pixels, dtype=torch.uint8))):
        return False
    return _weights_fit(stack, channels=pixels.shape[1])


def _weights_fit(stack: Stack, channels: int) -> bool:
    sizes = (stage.size for stage in stack.stages if not stage.pools)
    for convolution, size in zip(stack.convolutions, sizes, strict=True):
        # A parametrized weight is not read here, since computing it may advance its state.
        stored = dict(convolution.named_parameters())
        shape = (convolution.out_channels, channels, size, size)
        if not readable(*stored.values()) or convolution.in_channels != channels:
            return False
        if "weight" in stored and stored["weight"].shape != shape:
            return False
        channels = convolution.out_channels
    return True


def _run(stack: Any, patches: Any) -> Tensor:
    parameters = []
    for convolution in stack.convolutions:
        weight, bias = convolution.weight, convolution.bias
        parameters += [weight, weight.new_zeros(len(weight)) if bias is None else bias]
    if torch.is_grad_enabled():
        x = _Convolve.apply(patches, *parameters)
    else:
        x = _forward(_kernels.Convolution(), patches, parameters, keep=False)
    for layer in stack.rest:
        x = layer(x)
    return x


class _Convolve(torch.autograd.Function):
    """Takes each convolution's weight and bias in turn, and gives the output of the last ReLU."""

    @staticmethod
    def forward(ctx: Any, patches: Patches, *parameters: Tensor) -> Tensor:
        ctx.save_for_backward(*parameters)
        ctx.ends_in_relu, ctx.patches, ctx.convolution = True, patches, _kernels.Convolution()
        return _forward(ctx.convolution, patches, parameters, keep=True)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        if needs_plain_backward(grad_output):
            plain = partial(_plain_forward, ctx.patches)
            return None, *plain_gradients(plain, ctx.saved_tensors, grad_output)
        gradients = [empty(_channels_last(parameter).shape) for parameter in ctx.saved_tensors]
        arrays = array(_channels_last(grad_output)), [gradient.numpy() for gradient in gradients]
        launch(ctx.convolution.backward, torch.get_num_threads(), *arrays)
        return None, *map(_channels_first, gradients)


def _forward(
    convolution: _kernels.Convolution, patches: Patches, parameters: Sequence[Tensor], keep: bool
) -> Tensor:
    batch, _, *sides = patches.images.pixels.shape
    for size, stride, padding, *_ in patches.stages:
        sides = [(side + 2 * padding - size) // stride + 1 for side in sides]
    arrays = [array(_channels_last(parameter)) for parameter in parameters]
    output = empty((batch, *sides, len(parameters[-1])))
    launch(
        convolution.forward, torch.get_num_threads(), patches.search, arrays, output.numpy(), keep
    )
    # Autograd would forbid changing a view in place, as a user's next layer may do.
    return _channels_first(output).data


def _plain_forward(patches: Patches, *parameters: Tensor) -> Tensor:
    pixels, center, scale = patches.images
    x, remaining, inputs = pixels.float(), iter(parameters), []
    x = (x if center is None else x - center) * scale
    for stage in patches.stages:
        inputs.append(x)
        if stage.pools:
            x = functional.max_pool2d(x, stage.size, stage.stride, stage.padding)
            continue
        weight, bias = next(remaining), next(remaining)
        x = x.relu() if stage.rectifies else x
        x = functional.conv2d(x, weight, bias, stage.stride, stage.padding)
        x = x + inputs[-2] if stage.skips else x
    return x.relu()


def _channels_last(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 2, 3, 1) if tensor.dim() == 4 else tensor


def _channels_first(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 3, 1, 2) if tensor.dim() == 4 else tensor
