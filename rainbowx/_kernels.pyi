from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]
_Arrays = Sequence[_Array]

threaded: bool

def empty(size: int, /) -> _Array: ...
def gather_team(threads: int, /) -> None: ...
def linear(
    threads: int, x: _Array, noise: _Array | None, weights: _Arrays, biases: _Arrays, y: _Array, /
) -> None: ...
def linear_input_gradient(
    threads: int,
    x: _Array,
    noise: _Array | None,
    grad_output: _Array,
    weights: _Arrays,
    only_nonzero: bool,
    grad_input: _Array,
    /,
) -> None: ...
def linear_weight_gradient(
    threads: int, x: _Array, noise: _Array | None, grad_output: _Array, gradients: _Arrays, /
) -> None: ...
def linear_bias_gradient(
    x: _Array, noise: _Array | None, grad_output: _Array, gradients: _Arrays, /
) -> None: ...
def layer_norm(x: _Array, gain: _Array, bias: _Array, y: _Array, /) -> None: ...
def layer_norm_gradients(
    x: _Array,
    gain: _Array,
    y: _Array,
    grad_output: _Array,
    grad_input: _Array,
    grad_gain: _Array,
    grad_bias: _Array,
    /,
) -> None: ...
def adam(
    threads: int,
    plain: Sequence[_Arrays],
    factored: Sequence[tuple[_Array, _Array | None, _Array, _Arrays]],
    learning_rate: _Array,
    beta1: float,
    beta2: float,
    eps: float,
    clip: float | None,
    each_tensor: bool,
    norm: _Array,
    /,
) -> None: ...
def quantile_loss(
    threads: int,
    values: _Array,
    targets: _Array,
    fractions: _Array,
    kappa: float,
    losses: _Array,
    errors: _Array,
    slopes: _Array,
    /,
) -> None: ...

class Patches:
    def __init__(
        self,
        pixels: _Array,
        center: _Array | None,
        scale: float,
        stages: Sequence[tuple[int, int, int, bool, bool, bool]],
        /,
    ) -> None: ...
    def find(self, threads: int, /) -> None: ...
    @property
    def distinct(self) -> list[int]: ...

class Convolution:
    def forward(
        self, threads: int, patches: Patches, parameters: _Arrays, output: _Array, keep: bool, /
    ) -> None: ...
    def backward(self, threads: int, grad_output: _Array, gradients: _Arrays, /) -> None: ...
