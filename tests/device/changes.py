"""What a researcher might do to a learner, through PyTorch's public interface or ours."""

from contextlib import ExitStack
from functools import partial

import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

from rainbowx import kernels
from rainbowx.learning.advantage import AdvantageLearning
from rainbowx.learning.augmentation import Intensity, Shift
from rainbowx.learning.bootstrap import Double, Greedy, Munchausen
from rainbowx.learning.decay import Decaying
from rainbowx.learning.optimizers import Adam, CenteredRmsProp
from rainbowx.learning.returns import Quantile
from rainbowx.nets.linear import Linear
from tests.learning.building import build_learner
from tests.reference.rainbow import Recipe

RECIPE = Recipe(
    side=20,
    convolutions=((8, 4, 4), (16, 3, 1)),
    hidden=64,
    layer_norm=True,
    centered=True,
    returns="quantile",
    batch_size=4,
)
"""Small, but with a use for every kernel."""


class Subject:
    """A learner with every kind of part, and short names for them."""

    def __init__(self, weights_seed=1, **settings):
        self.learner = learner = build_learner(
            RECIPE,
            weights_seed=weights_seed,
            bootstrap=AdvantageLearning(Munchausen(tau=0.5), 0.2),
            optimizer=Adam(eps=1e-2),
            augmentations=[Intensity()],
            **settings,
        )
        self.network = learner.policy.network
        learner.optimizer = Decaying(learner.optimizer, self.network, 0.1, 1.0)
        self.head, self.objective = self.network.head, learner.objective
        self.contexts = ExitStack()
        """Global state that a change has set, to be undone."""

    @property
    def layers(self):
        return self.network.encoders[0].layers

    @property
    def convolution(self):
        return [m for m in self.layers.modules() if isinstance(m, nn.Conv2d)][-1]

    @property
    def dense(self):
        return self.head.hidden[1]

    def trained(self, module):
        """The weight as it is stored, whatever has been laid over it."""
        return max(module.parameters(), key=torch.numel)


class Drifting:
    """Gives another factor at each call, so that it shows if its Python is skipped."""

    calls = 0

    def factor(self):
        self.calls += 1
        return 1 + self.calls % 5


class DriftingRule(Drifting):
    def __call__(self, passes):
        target = Double()(passes)
        return target._replace(shift=target.shift * self.factor())


class DriftingDouble(Drifting, Double):
    __call__ = DriftingRule.__call__


class DriftingAugmentation(Drifting):
    def __call__(self, obs, generator):
        return obs / self.factor()


class DriftingLayer(Drifting, nn.ReLU):
    def forward(self, x):
        return x.relu() * self.factor()


class DriftingConvolution(Drifting, nn.Conv2d):
    def forward(self, x):
        return super().forward(x) * self.factor()


class DriftingSequential(Drifting, nn.Sequential):
    def forward(self, x):
        return super().forward(x) * self.factor()


class DriftingAdam(Drifting, Adam):
    def step(self, gradients, learning_rate):
        return super().step(gradients, learning_rate * self.factor())


class DriftingLoss(Drifting, Quantile):
    def loss(self, raw, target, fractions):
        losses, errors = super().loss(raw, target, fractions)
        return losses * self.factor(), errors


class Gain(nn.Module):
    capturable = True

    def __init__(self, gain):
        super().__init__()
        self.gain = gain

    def forward(self, x):
        return x * self.gain


class HostReader(nn.Module):
    """Breaks the promise that it makes."""

    capturable = True

    def forward(self, x):
        return x / (1 + x.detach().max().item())


class Holder(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.cnn = layers

    def forward(self, x):
        return self.cnn(x * 2).tanh()


def scale_output(module):
    drift = Drifting()
    return module.register_forward_hook(lambda _, __, output: output * drift.factor())


def scale_input(module):
    drift = Drifting()
    module.register_forward_pre_hook(lambda _, args: (args[0] / drift.factor(), *args[1:]))


def scale_gradient(tensor):
    drift = Drifting()
    if tensor.requires_grad:
        tensor.register_hook(lambda gradient: gradient * -drift.factor())


def scale_accumulated(tensor):
    if tensor.requires_grad:
        tensor.register_post_accumulate_grad_hook(lambda p: [p.grad.neg_()].clear())


def centre_feature_gradients(s):
    """It reads the gradient at the features' zeros, which a kernel may otherwise leave out."""

    def hook(module, args, output):
        if output.requires_grad:
            output.register_hook(lambda gradient: gradient + 20 * gradient.abs().mean())

    s.head.register_forward_pre_hook(lambda module, args: hook(module, args, args[0]))


def hook_everything(s):
    def hook(module, args, output):
        return output * 2 if isinstance(module, nn.Conv2d) else None

    s.contexts.callback(nn.modules.module.register_module_forward_hook(hook).remove)


def replace_forward(module):
    forward, drift = partial(type(module).forward, module), Drifting()
    module.forward = lambda *args: forward(*args) * drift.factor()


def replace_step(s):
    optimizer = Adam(eps=1e-2)
    optimizer.step = lambda gradients, rate, step=optimizer.step: step(gradients, rate * 3)
    s.learner.optimizer = optimizer


def new_data(parameters, change):
    for parameter in parameters:
        parameter.data = change(parameter.data)


def flatten_parameters(s):
    vector = torch.cat([p.detach().flatten() for p in s.network.parameters()])
    nn.utils.vector_to_parameters(vector * 0.5, s.network.parameters())


def load_halved(s, assign):
    halved = {name: tensor * 0.5 if tensor.is_floating_point() else tensor.clone()
              for name, tensor in s.network.state_dict().items()}  # fmt: skip
    s.network.load_state_dict(halved, assign=assign)


def freeze_and_thaw(s):
    s.layers.requires_grad_(False)
    s.learner.update(1e-2)
    s.layers.requires_grad_(True)


def hook_for_one_update(s):
    handle = scale_output(s.convolution)
    s.learner.update(1e-2)
    handle.remove()


def put(container, index, module):
    container[index] = module


def set_layers(s, layers):
    s.network.encoders[0].layers = layers


def rule_of(s, kind):
    rule = s.objective.bootstrap
    return rule if isinstance(rule, kind) else getattr(rule, "rule", rule)


def change_gain(s):
    s.layers.append(gain := Gain(2.0))
    s.learner.update(1e-2)
    gain.gain = 0.25


def with_threads(s):
    s.contexts.callback(torch.set_num_threads, torch.get_num_threads())
    torch.set_num_threads(2)


CHANGES = {
    # Hooks.
    "a forward hook on a convolution": lambda s: scale_output(s.convolution),
    "a forward hook on a ReLU": lambda s: scale_output(s.layers[1]),
    "a forward hook on the Sequential": lambda s: scale_output(s.layers),
    "a forward hook on the encoder": lambda s: scale_output(s.network.encoders[0]),
    "a forward hook on the input layer": lambda s: scale_output(s.network.input),
    "a forward hook on a dense layer": lambda s: scale_output(s.head.output[1]),
    "a forward hook on a layer norm": lambda s: scale_output(s.head.norms[1]),
    "a forward hook on the head": lambda s: scale_output(s.head),
    "a forward hook on the network": lambda s: scale_output(s.network),
    "a forward hook on the target network": lambda s: scale_output(s.objective.target.network),
    "a pre-hook on a convolution": lambda s: scale_input(s.convolution),
    "a pre-hook on a dense layer": lambda s: scale_input(s.dense),
    "a pre-hook on the network": lambda s: scale_input(s.network),
    "a backward hook": lambda s: s.layers[1].register_full_backward_hook(
        lambda _, grad_input, __: tuple(g if g is None else -3 * g for g in grad_input)
    ),
    "a backward pre-hook": lambda s: s.head.norms[1].register_full_backward_pre_hook(
        lambda _, grad_output: (-grad_output[0],)
    ),
    "a gradient hook on a convolution": lambda s: scale_gradient(s.trained(s.convolution)),
    "a gradient hook on a large weight": lambda s: scale_gradient(s.trained(s.dense)),
    "a hook after accumulation": lambda s: scale_accumulated(s.trained(s.dense)),
    "a gradient hook on the features": centre_feature_gradients,
    "a hook on all modules": hook_everything,
    "a hook that is removed again": hook_for_one_update,
    "a convolution's forward replaced": lambda s: replace_forward(s.convolution),
    "a dense layer's forward replaced": lambda s: replace_forward(s.head.output[1]),
    # Layers.
    "Tanh for a ReLU": lambda s: put(s.layers, 1, nn.Tanh()),
    "Tanh for the last ReLU": lambda s: put(s.layers, 3, nn.Tanh()),
    "LeakyReLU in place": lambda s: put(s.layers, 3, nn.LeakyReLU(0.5, inplace=True)),
    "GELU in the head": lambda s: put(s.head.norms, 1, nn.GELU()),
    "no activation in the head": lambda s: put(s.head.norms, 1, nn.Identity()),
    "a new convolution": lambda s: put(s.layers, 2, nn.Conv2d(8, 16, 3)),
    "one without a bias": lambda s: put(s.layers, 2, nn.Conv2d(8, 16, 3, bias=False)),
    "a grouped one": lambda s: put(s.layers, 2, nn.Conv2d(8, 16, 3, groups=2)),
    "a padded one": lambda s: put(s.layers, 2, nn.Conv2d(8, 16, 3, 2, 1)),
    "a dilated one": lambda s: put(s.layers, 2, nn.Conv2d(8, 16, 2, dilation=2)),
    "a new noisy layer": lambda s: put(s.head.hidden, 1, Linear(1, 144, 64, 0.5)),
    "torch's Linear in the head": lambda s: put(s.head.hidden, 1, nn.Linear(144, 64)),
    "dropout": lambda s: s.layers.append(nn.Dropout(0.5)),
    "batch norm": lambda s: s.layers.append(nn.BatchNorm2d(16)),
    "cumulative batch norm": lambda s: s.layers.append(nn.BatchNorm2d(16, momentum=None)),
    "group norm": lambda s: s.layers.append(nn.GroupNorm(2, 16)),
    "a max-pool": lambda s: s.layers.append(nn.MaxPool2d(3, 1, 1)),
    "tied layers": lambda s: put(s.head.hidden, 1, s.head.hidden[0]),
    "spectral norm": lambda s: parametrizations.spectral_norm(s.convolution),
    "weight norm": lambda s: parametrizations.weight_norm(s.dense, "weight_sigma", dim=1),
    "a parametrization": lambda s: parametrize.register_parametrization(s.dense, "bias", Gain(9)),
    "pruning a convolution": lambda s: prune.l1_unstructured(s.layers[0], "bias", 0.9),
    "pruning a dense layer": lambda s: prune.ln_structured(s.head.hidden[0], "weight", 0.5, 1, 1),
    # A user's classes.
    "a ReLU's subclass": lambda s: put(s.layers, 1, DriftingLayer()),
    "a convolution's subclass": lambda s: put(s.layers, 2, DriftingConvolution(8, 16, 3)),
    "a Sequential's subclass": lambda s: set_layers(s, DriftingSequential(*s.layers)),
    "a module around the layers": lambda s: set_layers(s, nn.Sequential(Holder(s.layers))),
    "a capturable layer": lambda s: s.layers.append(Gain(4.0)),
    "a capturable layer's attribute": change_gain,
    "a rule": lambda s: setattr(s.objective, "bootstrap", DriftingRule()),
    "a rule's subclass": lambda s: setattr(s.objective, "bootstrap", DriftingDouble()),
    "a rule in advantage learning": lambda s: setattr(
        s.objective, "bootstrap", AdvantageLearning(DriftingRule(), 0.5)
    ),
    "an augmentation": lambda s: s.objective.augmentations.append(DriftingAugmentation()),
    "a loss": lambda s: setattr(s.objective, "returns", DriftingLoss(RECIPE.quantiles)),
    "an optimiser in the decay": lambda s: setattr(
        s.learner, "optimizer", Decaying(DriftingAdam(eps=1e-2), s.network, 0.1)
    ),
    "an optimiser's step replaced": replace_step,
    # Tensors.
    "new data": lambda s: new_data(s.network.parameters(), lambda data: data * 0.5),
    "new data in the target": lambda s: new_data(s.objective.target.parameters(), torch.neg),
    "a new parameter": lambda s: setattr(s.layers[0], "bias", nn.Parameter(torch.ones(8))),
    "a new centre": lambda s: setattr(s.network.input, "center", torch.full((4, 20, 20), 200.0)),
    "a centre set in place": lambda s: s.network.input.set_center(torch.tensor(200.0)),
    "one flat vector": flatten_parameters,
    "a loaded state": partial(load_halved, assign=False),
    "an assigned state": partial(load_halved, assign=True),
    "new weights in place": lambda s: nn.init.normal_(s.trained(s.dense)),
    "a frozen encoder": lambda s: s.layers.requires_grad_(False),
    "a frozen dense weight": lambda s: s.trained(s.dense).requires_grad_(False),
    "a layer frozen and thawed": freeze_and_thaw,
    # Attributes of ours.
    "a new clip": lambda s: setattr(s.learner.optimizer, "clip", 0.05),
    "a new eps": lambda s: setattr(s.learner.optimizer, "eps", 1e-3),
    "new betas": lambda s: setattr(s.learner.optimizer, "betas", (0.0, 0.5)),
    "a new decay": lambda s: setattr(s.learner.optimizer, "weight_decay", 10.0),
    "another optimiser": lambda s: setattr(s.learner, "optimizer", CenteredRmsProp(eps=1e-2)),
    "a new tau": lambda s: setattr(rule_of(s, Munchausen), "tau", 0.01),
    "a new alpha": lambda s: setattr(rule_of(s, AdvantageLearning), "alpha", 0.99),
    "another rule": lambda s: setattr(s.objective, "bootstrap", Greedy()),
    "a shift": lambda s: s.objective.augmentations.append(Shift(2)),
    "a new intensity": lambda s: setattr(s.objective.augmentations[0], "scale", 0.45),
    "a new kappa": lambda s: setattr(s.objective.returns, "kappa", 4.0),
    "another kind of priority": lambda s: setattr(s.objective.returns, "priority", "error"),
    "a new input scale": lambda s: setattr(s.network.input, "scale", 1 / 16),
    "a new generator": lambda s: setattr(s.learner, "generator", torch.Generator().manual_seed(9)),
}
NEUTRAL_CHANGES = {
    "shared memory": lambda s: s.network.share_memory(),
    "a shared state": lambda s: [t.share_memory_() for t in s.learner.state_dict().values()],
    "contiguous weights": lambda s: new_data(s.network.parameters(), torch.Tensor.contiguous),
    "there and back in float64": lambda s: s.network.double().float(),
    "float64": lambda s: s.objective.double(),
    "training mode": lambda s: s.network.train(),
    "cleared gradients": lambda s: s.network.zero_grad(),
    "a hook on state_dict": lambda s: s.network.register_state_dict_pre_hook(lambda *_: None),
    "two threads": with_threads,
    "kernels off": lambda s: s.contexts.enter_context(kernels.use(False)),
    "saved tensors on the host": lambda s: s.contexts.enter_context(
        torch.autograd.graph.save_on_cpu()
    ),
}
"""These must leave the results as they were."""
