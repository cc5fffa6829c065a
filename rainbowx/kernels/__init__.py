"""C++ kernels that stand in for PyTorch on the CPU, and agree with it to float32 rounding.

`accelerate` looks through modules and optimisers for methods that have a kernel. Each time such a
method is called, the kernel's wrapper reads the modules and tensors as they are at that moment. If
it would not compute the same thing, it steps aside and the method itself runs.
"""

from rainbowx.kernels.calls import use
from rainbowx.kernels.substitution import accelerate, describe

__all__ = ["accelerate", "describe", "use"]
