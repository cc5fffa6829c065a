"""`torch.compile` for a loss and its gradients, as one graph.

The compiler's own tracer would break the graph at every draw from a generator and at much ordinary
Python. So the operations are traced as they run, with the random draws made ahead of them.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode

from rainbowx.device.restoring import restoring
from rainbowx.errors import InputError
from rainbowx.learning.objective import Losses, Update

_DRAWS = (torch.rand, torch.randn, torch.randint)


class CompiledUpdate:
    """An update whose loss and gradients are compiled. The optimiser's step is fused already."""

    def __init__(self, update: Update) -> None:
        def differentiate() -> tuple[Losses, Sequence[Tensor]]:
            losses = update.losses()
            return losses, update.optimizer.gradients(losses.loss)

        generator, buffers = update.generator, list(update.objective.buffers())
        with torch.enable_grad(), restoring([generator], buffers):
            with _Draws(generator) as first:
                differentiate()
            with _Draws(generator, (values for values, _ in first.made)):
                graph = make_fx(differentiate)()
        self._update, self._draws = update, first.made
        self._differentiate = torch.compile(graph, fullgraph=True, dynamic=False)

    @torch.no_grad()
    def __call__(self) -> Tensor:
        for _, draw_again in self._draws:
            draw_again()
        update, (losses, gradients) = self._update, self._differentiate()
        return update.result(losses, update.optimizer.step(gradients, update.learning_rate))


class _Draws(TorchFunctionMode):
    """Lists the draws from `generator`, or answers them with tensors that are `given`."""

    def __init__(self, generator: torch.Generator, given: Iterator[Tensor] | None = None) -> None:
        self._generator, self._given = generator, given
        self.made: list[tuple[Tensor, Callable[[], object]]] = []

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not kwargs or kwargs.get("generator") is not self._generator:
            return function(*args, **kwargs or {})
        if function not in _DRAWS:
            raise InputError(
                f"Under compile=true, draws must come from torch.rand, randn or randint, "
                f"not {function.__name__}."
            )
        if self._given is not None:
            return next(self._given).clone()
        values = function(*args, **kwargs)
        self.made.append((values, partial(function, *args, **kwargs, out=values)))
        return values.clone()
