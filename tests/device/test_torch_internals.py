"""Each private name of PyTorch that the package leans on still means what it did."""

import re
from pathlib import Path
from threading import Thread

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

import rainbowx
from rainbowx.system import torch_internals


def test_no_other_module_uses_one():
    private = re.compile(
        r"\btorch(\.\w+)*\._[a-zA-Z]|\._(schema|opname|modules|version|\w+_hooks)\b"
    )
    sources = Path(rainbowx.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if private.search(path.read_text("utf-8"))] == [
        "torch_internals.py"
    ]


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_hooks_on_modules_are_seen(kind):
    module = nn.ReLU()
    with getattr(module, f"register_{kind}_hook")(print):
        assert torch_internals.has_hooks(module)
        assert any(vars(module)[name] for name in torch_internals.CALL_HOOKS)
    assert not torch_internals.has_hooks(module)


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_hooks_on_all_modules_are_seen(kind):
    with getattr(nn.modules.module, f"register_module_{kind}_hook")(print):
        assert torch_internals.has_hooks(nn.ReLU())
    assert not torch_internals.has_global_hooks()


@pytest.mark.parametrize("method", ["register_hook", "register_post_accumulate_grad_hook"])
def test_hooks_on_tensors_are_seen(method):
    tensor = torch.zeros(1, requires_grad=True)
    with getattr(tensor, method)(print):
        assert torch_internals.has_gradient_hooks(tensor)
        assert any(getattr(tensor, name) for name in torch_internals.GRADIENT_HOOKS)
        assert torch_internals.has_accumulation_hooks(tensor) == ("accumulate" in method)
    assert not torch_internals.has_gradient_hooks(tensor)


def test_a_modules_registries_have_these_names():
    names = (*torch_internals.MODULE_REGISTRIES, *torch_internals.STATE_DICT_HOOKS)
    assert set(names) <= vars(nn.ReLU()).keys()
    repeated = nn.Sequential(*[nn.ReLU()] * 2)
    assert list(torch_internals.children_of(repeated)) == ["0", "1"]


@pytest.mark.parametrize(
    "mode",
    [
        lambda: torch.autocast("cpu"),
        lambda: torch.device("cpu"),
        lambda: FlopCounterMode(display=False),
        torch.autograd.graph.save_on_cpu,
        forward_ad.dual_level,
        lambda: torch.autograd.set_detect_anomaly(True),
    ],
    ids=["autocast", "function", "dispatch", "saved tensors", "forward AD", "anomalies"],
)
def test_modes_are_seen(mode):
    with mode():
        assert torch_internals.active_mode()
    assert torch_internals.active_mode() is None


def test_a_function_transform_is_seen():
    assert torch.vmap(lambda x: x + bool(torch_internals.active_mode()))(torch.zeros(1)) == 1


@pytest.mark.parametrize(
    ("holder", "name", "value"),
    [
        (torch.backends.cuda.matmul, "allow_tf32", True),
        (torch.backends.cudnn.conv, "fp32_precision", "ieee"),
        (torch.backends.cudnn, "enabled", False),
        (torch.backends.cudnn, "benchmark", True),
        (torch.backends.cudnn, "deterministic", True),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_switches_are_seen(holder, name, value):
    flags, before = torch_internals.backend_flags(), getattr(holder, name)
    setattr(holder, name, value)
    changed = torch_internals.backend_flags()
    setattr(holder, name, before)
    assert changed != flags


def test_a_change_in_place_gives_another_version():
    tensor = torch.zeros(2)
    before = torch_internals.version_of(tensor)
    assert torch_internals.version_of(tensor) == before
    tensor[0] = 1
    assert torch_internals.version_of(tensor) != before


def test_no_tensor_is_shared_while_storages_are_held():
    tensor = torch.zeros(4)
    sharer = Thread(target=tensor.share_memory_)
    with torch_internals.StoragesHeldInPlace():
        sharer.start()
        sharer.join(0.1)
        assert not tensor.is_shared()
    sharer.join()
    assert tensor.is_shared()
