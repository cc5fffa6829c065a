"""Every private name of PyTorch that the package uses.

PyTorch may change these in any release, so tests/device/test_torch_internals.py checks each one.
"""

from time import sleep
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch._ops import OpOverload as Operation
from torch.autograd import forward_ad
from torch.nn.modules import module as global_hooks
from torch.nn.utils import parametrizations
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

__all__ = ["Operation", "tree_leaves", "tree_map_only"]

fused_adam_ = torch._fused_adam_
foreach_add_ = torch._foreach_add_
foreach_addcdiv_ = torch._foreach_addcdiv_
foreach_addcmul = torch._foreach_addcmul
foreach_addcmul_ = torch._foreach_addcmul_
foreach_clamp_min_ = torch._foreach_clamp_min_
foreach_copy_ = torch._foreach_copy_
foreach_div_ = torch._foreach_div_
foreach_lerp_ = torch._foreach_lerp_
foreach_mul_ = torch._foreach_mul_
foreach_norm = torch._foreach_norm
foreach_sqrt_ = torch._foreach_sqrt_

COPY_OPERATIONS = (torch.ops.aten._to_copy.default, torch.ops.aten.clone.default)
PARAMETRIZATIONS = (parametrizations._SpectralNorm, parametrizations._WeightNorm)
MODULE_REGISTRIES = ("_parameters", "_buffers", "_modules")
CALL_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
STATE_DICT_HOOKS = (
    "_state_dict_hooks",
    "_state_dict_pre_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)
GRADIENT_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
"""The attributes of a tensor that hold its hooks: each a dict, or None."""


class DispatchMode(TorchDispatchMode):
    """Sees every operation that PyTorch runs in this thread."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing here is compiled, and importing the compiler would take seconds."""
        return False


class Schema(NamedTuple):
    """What an operation declares about itself."""

    name: str
    arguments: list[torch.Argument]
    is_mutable: bool


def schema_of(operation: Operation) -> Schema:
    return Schema(operation._opname, operation._schema.arguments, operation._schema.is_mutable)


def children_of(module: nn.Module) -> dict[str, Any]:
    """The submodules by name. Unlike `named_children`, it lists a repeated one each time."""
    return module._modules


def has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or has_global_hooks()
    )


def has_global_hooks() -> bool:
    return bool(
        global_hooks._global_forward_hooks
        or global_hooks._global_forward_pre_hooks
        or global_hooks._global_backward_hooks
        or global_hooks._global_backward_pre_hooks
    )


def has_gradient_hooks(tensor: Tensor) -> bool:
    return bool(tensor._backward_hooks or tensor._post_accumulate_grad_hooks)


def has_accumulation_hooks(tensor: Tensor) -> bool:
    return bool(tensor._post_accumulate_grad_hooks)


def is_compiled(module: nn.Module) -> bool:
    """Whether `module.compile()` has been called."""
    return module._compiled_call_impl is not None


def version_of(tensor: Tensor) -> object:
    """A value that differs after a change in place. Inference tensors keep no count."""
    return object() if tensor.is_inference() else tensor._version


def active_mode(ignored_dispatch_modes: int = 0) -> str | None:
    """The name of a context in this thread that changes or observes PyTorch's operations."""
    if torch._C._is_any_autocast_enabled():
        return "autocast"
    if torch._C._len_torch_function_stack():
        return "a torch function mode"
    if torch._C._len_torch_dispatch_stack() > ignored_dispatch_modes:
        return "a torch dispatch mode"
    if torch._C._autograd._top_saved_tensors_default_hooks(False) is not None:
        return "a hook on saved tensors"
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return "a function transform"
    return "anomaly detection" if torch.is_anomaly_enabled() else None


def backend_flags() -> tuple[object, ...]:
    """The switches by which PyTorch chooses its kernels. Their public forms are slow to read."""
    return (
        torch._C._get_fp32_precision_getter("cuda", "matmul"),
        torch._C._get_fp32_precision_getter("cuda", "conv"),
        torch._C._get_cudnn_enabled(),
        torch._C._get_cudnn_benchmark(),
        torch._C._get_cudnn_deterministic(),
        torch._C._get_deterministic_algorithms(),
    )


class StoragesHeldInPlace:
    """Keeps other threads from moving any tensor into shared memory, which frees its old memory.

    A multiprocessing queue does that in a thread of its own, some time after `put` has returned.
    """

    def __enter__(self) -> None:
        while torch.storage._share_memory_lock.acquire() and torch.storage._share_memory_map:
            torch.storage._share_memory_lock.release()
            sleep(0.001)

    def __exit__(self, *_: object) -> None:
        torch.storage._share_memory_lock.release()
