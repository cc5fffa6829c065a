"""Known values and edge cases. The tasks' losses and gradients are in test_reference.py."""

from functools import partial

import numpy as np
import pytest
import torch

from rainbowx.errors import InputError
from rainbowx.learning.auxiliary import MomentChanges
from rainbowx.nets.encoders import DATA_EFFICIENT, mlp_encoder
from rainbowx.nets.heads import HeadShape
from rainbowx.nets.network import Network
from tests.learning.building import build_learner, build_replay
from tests.reference.rainbow import Recipe


@pytest.fixture(scope="module")
def tasks():
    recipe = Recipe(side=84, convolutions=DATA_EFFICIENT, tasks=(("cr", "ci", "mc"),))
    return dict(zip(recipe.tasks[0], build_learner(recipe).objective.online.tasks, strict=True))


def test_known_histograms(tasks):
    zero = torch.zeros(1)
    reward, intensity = (tasks[name].histogram(zero)[0].tolist() for name in ("cr", "ci"))
    assert reward == pytest.approx([0.000429, 0.999142, 0.000429], abs=1e-6)
    assert intensity[:3] == pytest.approx([0.954500, 0.045437, 0.000063], abs=1e-6)
    assert (len(intensity), tasks["ci"].histogram.sigma) == (85, pytest.approx(0.494, abs=1e-3))


def test_a_value_far_outside_counts_as_the_nearest_end(tasks):
    histogram = tasks["cr"].histogram
    assert torch.equal(histogram(torch.tensor([-1e6, 400])), histogram(torch.tensor([-1.0, 1])))


def test_the_far_corner_has_the_known_weight(tasks):
    assert 1 / tasks["mc"].distances[-1, -1].item() == pytest.approx(62.099, abs=1e-3)


def test_terminal_steps_teach_nothing_about_the_next_state():
    recipe = Recipe(tasks=(("id", "ci", "mc", "lns", "cr"),))
    replay, obs = build_replay(recipe), np.full((4, 28, 28), 200, np.uint8)
    replay.add(obs, 1, 1.0, obs // 2, True, False)
    metrics = build_learner(recipe, replay).update(1e-3)
    assert [metrics[f"loss_{name}_0"] for name in ("id", "ci", "mc", "lns")] == [0] * 4
    assert metrics["loss_cr_0"] > 0


def test_the_logged_losses_add_up():
    metrics = build_learner(Recipe(members=2, tasks=(("id", "cr"), ("mc",)))).update(1e-3)
    parts = {name: value for name, value in metrics.items() if name.startswith("loss_")}
    assert set(parts) == {"loss_member_0", "loss_member_1", "loss_id_0", "loss_cr_0", "loss_mc_1"}
    assert sum(parts.values()) == pytest.approx(metrics["loss"])


def test_the_latent_model_needs_a_feature_map():
    with pytest.raises(InputError, match="needs an encoder that gives"):
        build_learner(Recipe(tasks=(("lns",),)), encoder=lambda shape: mlp_encoder(shape, [8]))


def test_a_pixels_weight_is_its_distance_in_a_frame_that_is_not_square():
    network = Network((1, 3, 4), 2, partial(mlp_encoder, layers=[]), HeadShape(4), 1)
    distances = MomentChanges(network).distances
    assert distances.shape == (3, 4)
    assert (distances[2, 3] / distances[0, 0]).item() == pytest.approx(5 / 2**0.5)


def test_frames_of_floats_count_as_bytes_divided_by_255():
    recipe, metrics = Recipe(tasks=(("ci", "mc"),), n_step=1), []
    frames = np.random.default_rng(0).integers(256, size=(5, 28, 28))
    for dtype, white in (("uint8", 255), ("float32", 1)):
        replay, stored = build_replay(recipe, dtype=dtype), (frames * white / 255).astype(dtype)
        replay.add(stored[:4], 1, 1.0, stored[4], False, True)
        metrics.append(build_learner(recipe, replay, input_scale=1 / white).update(0.0))
    assert metrics[1] == pytest.approx(metrics[0], rel=1e-3, abs=1e-6)


def test_the_latent_model_works_with_a_single_action():
    assert 0 < build_learner(Recipe(actions=1, tasks=(("lns",),))).update(0.0)["loss_lns_0"] < 1
