"""What makes a recording stale, and what keeps work from being recorded at all."""

import weakref
from collections import OrderedDict
from contextlib import ExitStack
from functools import partial

import pytest
import torch
from torch import nn

from rainbowx.device.watch import Watch
from tests.device.changes import Gain

CPU = torch.device("cpu")


def watch_of(part, earlier=None):
    return Watch({"part": part}, CPU, earlier)


class Hooks:
    capturable = True

    def __init__(self):
        self.factor, self.calls = 2, 0

    def scale(self, module, args, output):
        self.calls += 1
        return output * self.factor


class CallableDict(dict):
    def __call__(self):
        return torch.ones(len(self))


class Subclass(torch.Tensor):
    pass


@pytest.mark.parametrize(
    "view",
    [torch.t, lambda data: data[:2], torch.clone],
    ids=["only the strides", "only the shape", "only the address"],
)
def test_other_data_is_a_change(view):
    watch = watch_of(layer := nn.Linear(3, 3))
    layer.weight.data.mul_(2)
    assert not watch.changed()
    layer.weight.data = view(layer.weight.data)
    assert watch.changed()


def test_new_data_cannot_take_the_address_of_the_old():
    memory = torch.zeros(3).numpy().copy()
    weight, finalizer = torch.from_numpy(memory), weakref.finalize(memory, lambda: None)
    watch = watch_of(weight)
    del memory
    weight.data = torch.ones(3)
    assert finalizer.alive
    assert watch.changed()


@pytest.mark.parametrize(
    ("read", "write", "value"),
    [
        (torch.get_default_dtype, torch.set_default_dtype, torch.float64),
        (torch.get_num_threads, torch.set_num_threads, 2),
        (
            partial(getattr, torch.backends.cudnn, "benchmark"),
            partial(setattr, torch.backends.cudnn, "benchmark"),
            True,
        ),
    ],
    ids=["dtype", "threads", "cudnn"],
)
def test_a_global_switch_is_a_change(read, write, value):
    watch = watch_of(nn.ReLU())
    with ExitStack() as stack:
        stack.callback(write, read())
        write(value)
        assert watch.changed()
    assert not watch.changed()


@pytest.mark.parametrize(
    ("container", "change"),
    [
        ([1, 2], list.reverse),
        ([1], list.clear),
        ([], lambda held: held.append(1)),
        ({"a": 1}, lambda held: held.update(a=2)),
        (OrderedDict(), lambda held: held.update(a=2)),
        (OrderedDict(a=1, b=2), lambda held: held.move_to_end("a")),
        (set(), lambda held: held.add(1)),
    ],
)
def test_every_kind_of_container_is_watched(container, change):
    watch = Watch({"part": container}, torch.device("cpu"))
    assert not watch.changed()
    change(container)
    assert watch.changed()


def test_the_arguments_of_a_partial_are_watched():
    leak = partial(nn.functional.leaky_relu, negative_slope=0.1)
    watch = watch_of(leak)
    assert watch.built_in
    leak.keywords["negative_slope"] = 0.2
    assert watch.changed()
    assert "part.1.0" in watch_of(partial(torch.mul, CallableDict())).obstacle


def test_a_method_is_as_capturable_as_its_object_which_is_watched_too():
    layer, hooks = nn.ReLU(), Hooks()
    layer.register_forward_hook(hooks.scale)
    watch = watch_of(layer)
    assert (watch.obstacle, watch.built_in) == (None, False)
    hooks.factor = 3
    assert watch.changed()


def test_only_the_numbers_that_the_work_itself_counts_are_left_out():
    earlier = watch_of(hooks := Hooks())
    hooks.scale(None, (), 1)
    watch = watch_of(hooks, earlier)
    hooks.scale(None, (), 1)
    assert not watch.changed()
    hooks.factor = 3
    assert watch.changed()


def declared_not_capturable(layer):
    layer.capturable = False
    return layer


@pytest.mark.parametrize(
    ("part", "obstacle"),
    [
        (declared_not_capturable(nn.ReLU()), "part is declared not capturable"),
        (declared_not_capturable(Gain(2)), "part (Gain) is not declared capturable"),
        (CallableDict(), "part (CallableDict) is not declared capturable"),
        (nn.Linear(1, 1, device="meta"), "part.weight is on meta"),
        (Gain(torch.ones(1).as_subclass(Subclass)), "part.gain is a special kind of tensor"),
        (Gain(torch.ones(1).to_sparse()), "part.gain is a special kind of tensor"),
    ],
    ids=["torch's layer", "a user's layer", "callable dict", "device", "subclass", "sparse"],
)
def test_an_obstacle_is_named(part, obstacle):
    watch = watch_of(part)
    assert (watch.obstacle, watch.built_in) == (obstacle, False)
