from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def linear(
    threads: int, x: _Array, parameters: Sequence[_Array], noise: _Array | None, /
) -> _Array: ...
def linear_gradients(
    threads: int,
    x: _Array,
    parameters: Sequence[_Array],
    noise: _Array | None,
    y_gradient: _Array,
    of_x: bool,
    /,
) -> list[_Array]: ...
def adam(
    threads: int,
    gradients: Sequence[_Array],
    state: Sequence[_Array],
    rate: float,
    beta1: float,
    beta2: float,
    eps: float,
    count: float,
    clip: float | None,
    each_tensor: bool,
    /,
) -> float: ...

class Patches:
    def __init__(
        self,
        threads: int,
        pixels: _Array,
        center: _Array | None,
        scale: float,
        windows: Sequence[tuple[int, int]],
        /,
    ) -> None: ...
    @property
    def distinct(self) -> list[int]: ...

class Convolution:
    def __init__(self, threads: int, patches: Patches, parameters: Sequence[_Array], /) -> None: ...
    @property
    def output(self) -> _Array: ...
    def gradients(self, threads: int, output_gradient: _Array, /) -> list[_Array]: ...
