"""The product's side of a reference `Recipe`, and the bridge between the two."""

import re
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch

from rainbowx import Learner, Replay
from rainbowx.agent.graph_check import fill_with_noise
from rainbowx.learning import auxiliary, bootstrap, returns
from rainbowx.learning.advantage import AdvantageLearning
from rainbowx.learning.objective import Ensemble
from rainbowx.learning.optimizers import Adam
from rainbowx.nets.encoders import conv_encoder
from rainbowx.nets.heads import HeadShape
from rainbowx.nets.network import Network
from tests.reference.networks import mean_frame
from tests.reference.rainbow import Rainbow

TASKS = {
    "id": auxiliary.InverseDynamics,
    "cr": auxiliary.CategoricalReward,
    "ci": auxiliary.CategoricalIntensity,
    "ci-l": partial(auxiliary.CategoricalIntensity, linear=True),
    "mc": auxiliary.MomentChanges,
    "lns": auxiliary.LatentNextState,
    "dsc-0.9": lambda net: auxiliary.OtherDiscount(net, 0.9, returns.Categorical(51, -1, 1)),
    "dsc-0": lambda net: auxiliary.OtherDiscount(net, 0.0, returns.Categorical(51, -1, 1)),
}


def build_returns(r):
    if r.returns == "scalar":
        return returns.Scalar("squared" if r.squared else "huber", r.priority)
    if r.returns == "categorical":
        return returns.Categorical(r.atoms, -r.reach, r.reach, r.priority)
    if r.returns == "quantile":
        return returns.Quantile(r.quantiles, r.kappa, r.priority)
    counts = (r.online_taus, r.target_taus, r.policy_taus)
    return returns.ImplicitQuantile(*counts, r.cosines, r.kappa, r.priority)


def build_bootstrap(r):
    if r.bootstrap == "munchausen":
        return bootstrap.Munchausen(r.temperature, r.bonus_scale, r.bonus_floor, r.bonus_from)
    rule = bootstrap.Double() if r.bootstrap == "double" else bootstrap.Greedy()
    return AdvantageLearning(rule, r.advantage) if r.advantage else rule


def build_replay(r, frame_shape=None, dtype="uint8", **settings):
    return Replay(
        1000,
        frame_shape or (r.side, r.side),
        dtype,
        history=r.history,
        n_step=r.n_step,
        alpha=r.alpha,
        members=1 if r.coupling == "joint" else r.members,
        seed=0,
        **settings,
    )


def build_learner(r, replay=None, encoder=None, weights_seed=0, input_scale=1 / 255, **settings):
    """A learner without lag on the CPU, unless `settings` say otherwise."""
    if replay is None:
        replay = build_replay(r)
        fill_with_noise(replay, r.actions)
    torch.manual_seed(weights_seed)
    kind = build_returns(r)
    network = Network(
        (replay.history, *replay.frame_shape),
        r.actions,
        encoder or partial(conv_encoder, layers=r.convolutions),
        HeadShape(r.hidden, r.dueling, r.sigma if r.noisy else None, r.layer_norm),
        kind.outputs,
        kind.cosines,
        r.members,
        input_scale,
        r.centered,
    )
    if r.centered:
        network.input.set_center(mean_frame(r))
    tasks = [{name: TASKS[name](network) for name in names} for names in r.tasks]
    defaults = {
        "batch_size": r.batch_size,
        "bootstrap": build_bootstrap(r),
        "optimizer": Adam(clip=r.clip),
        "ensemble": Ensemble(r.coupling, tasks, r.aggregate),
        "target_network": r.target_network,
        "lag": 0,
        "device": "cpu",
    }
    return Learner(network, kind, replay, **defaults | settings)


def as_reference(named):
    """Tensors by the names of the product's parameters -> by the reference's, member by member."""
    renamed = {}
    for name, tensor in dict(named).items():
        if match := re.fullmatch(r"network\.encoders\.(\d+)\.layers\.(.+)", name):
            renamed[f"members.{match[1]}.torso.{match[2]}"] = tensor
        elif name.startswith("network.head."):
            tail = name.removeprefix("network.head.").replace(".linear", "")
            renamed |= {f"members.{m}.{tail}": unrow(name, row) for m, row in enumerate(tensor)}
        elif ".output." in name:
            renamed[name] = unrow(name, tensor[0])
        else:
            renamed[name] = tensor
    return renamed


def unrow(name, tensor):
    """The product keeps vectors as matrices of one row."""
    return tensor[0] if "bias" in name or "norms" in name else tensor


def reference_of(learner, recipe, learning_rate=0.0):
    reference, objective = Rainbow(recipe, learning_rate), learner.objective
    reference.online.load_state_dict(as_reference(objective.online.named_parameters()))
    reference.target.load_state_dict(as_reference(objective.target.named_parameters()))
    return reference


@torch.no_grad()
def copy_weights(reference, learner):
    """Give the learner the reference's online and target weights, in place."""
    for side in ("online", "target") if reference.recipe.target_network else ("online",):
        state = getattr(reference, side).state_dict()
        for name, view in as_reference(getattr(learner.objective, side).named_parameters()).items():
            view.copy_(state[name])


def draw_batches(replay, size, beta):
    """One batch of tensors for each of the replay's members."""
    batches = (replay.sample(size, beta, member=m, details=True) for m in range(replay.members))
    return [
        SimpleNamespace(**{name: as_tensor(x) for name, x in vars(batch).items()})
        for batch in batches
    ]


def as_tensor(array):
    """A copy, with floats in torch's default dtype."""
    tensor = torch.from_numpy(np.array(array))
    return tensor.to(torch.get_default_dtype()) if tensor.is_floating_point() else tensor


def weights(model):
    return torch.cat([parameter.detach().cpu().flatten() for parameter in model.parameters()])
