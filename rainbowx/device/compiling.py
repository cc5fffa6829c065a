"""`torch.compile` for a loss and its gradients, as one graph.

The compiler's own tracer would break the graph at every draw from a generator and at much ordinary
Python. So the operations are traced as they run, with the random draws made ahead of them.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode

from rainbowx import kernels
from rainbowx.errors import InputError

Result = TypeVar("Result")
_DRAWS = (torch.rand, torch.randn, torch.randint)


class Compiled(Generic[Result]):
    """`function`, which keeps to the rules of a captured graph and changes only `buffers`."""

    def __init__(
        self, function: Callable[[], Result], generator: torch.Generator, buffers: Sequence[Tensor]
    ) -> None:
        saved, seed = [buffer.clone() for buffer in buffers], generator.get_state()
        with kernels.use(False):
            with _Draws(generator) as first:
                function()
            with _Draws(generator, (values for values, _ in first.made)):
                graph = make_fx(lambda: function())()
        for buffer, before in zip(buffers, saved, strict=True):
            buffer.copy_(before)
        generator.set_state(seed)
        self._draws = first.made
        self._run = torch.compile(graph, fullgraph=True, dynamic=False)

    @torch.no_grad()
    def __call__(self) -> Result:
        for _, draw_again in self._draws:
            draw_again()
        return self._run()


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
