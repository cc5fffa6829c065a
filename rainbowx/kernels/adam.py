"""Adam with its gradient clipping, in one pass over the weights.

A large dense layer's gradient is never stored. Its backward pass hands over the gradient's factors,
which the kernel multiplies as it goes.
"""

from collections import Counter
from typing import Any

import torch
from torch import Tensor

from rainbowx import _kernels
from rainbowx.kernels.calls import Workspace, empty, launch, readable
from rainbowx.kernels.linear import Factors
from rainbowx.learning.optimizers import Adam, laid_out_like
from rainbowx.system import torch_internals


def fits(optimizer: Adam) -> bool:
    """Whether it is our Adam as it stands, over parameters that the kernel can read."""
    unchanged = type(optimizer) is Adam and vars(optimizer).keys().isdisjoint(("gradients", "step"))
    return unchanged and readable(*optimizer.parameters)


def minimize(
    workspace: Workspace, optimizer: Adam, loss: Tensor, learning_rate: Tensor
) -> Tensor | None:
    """For `Adam.minimize`."""
    parameters = optimizer.parameters
    if not fits(optimizer) or any(map(torch_internals.has_gradient_hooks, parameters)):
        return None
    gradients, factors = _gradients(workspace, parameters, loss)

    def state(parameter: Tensor) -> list[Any]:
        return [_flat(tensor) for tensor in (parameter, *optimizer.state[parameter])]

    factored = [(*f.arrays, [a for weight in f.weights for a in state(weight)]) for f in factors]
    plain = [[_flat(laid_out_like(gradient, p)), *state(p)] for p, gradient in gradients.items()]
    optimizer.count_step()
    grad_norm, threads = empty(()), torch.get_num_threads()
    clip = (optimizer.clip, optimizer.clip_scope != "global")
    settings = (learning_rate.float().numpy(), *optimizer.betas, optimizer.eps, *clip)
    launch(_kernels.adam, threads, plain, factored, *settings, grad_norm.numpy())
    torch.autograd.graph.increment_version(parameters)
    return grad_norm


def _gradients(
    workspace: Workspace, parameters: list[Tensor], loss: Tensor
) -> tuple[dict[Tensor, Tensor], list[Factors]]:
    """Every parameter's gradient, either as a tensor or among the factors."""
    workspace.factored, workspace.factors = set(parameters), []
    try:
        found = torch.autograd.grad(loss, parameters, allow_unused=True)
    finally:
        workspace.factored = set()
    gradients = {p: g for p, g in zip(parameters, found, strict=True) if g is not None}
    uses = Counter([*gradients, *(w for factors in workspace.factors for w in factors.weights)])
    whole = []
    for factors in workspace.factors:
        if all(uses[weight] == 1 for weight in factors.weights):
            whole.append(factors)
            continue
        # These factors are only one term of a weight that was used more than once.
        for weight, term in zip(factors.weights, factors.multiplied(), strict=True):
            gradients[weight] = gradients[weight] + term if weight in gradients else term
    gradients |= {p: torch.zeros_like(p) for p in parameters if not uses[p]}
    return {p: gradients[p] for p in parameters if p in gradients}, whole


def _flat(tensor: Tensor) -> Any:
    return tensor.detach().numpy().ravel("K")
