from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

from rainbowx.learning.augmentation import Intensity, Shift
from tests.learning.building import build_learner
from tests.reference.rainbow import Recipe


def seeded():
    return torch.Generator().manual_seed(0)


@pytest.mark.parametrize("stack", [(4, 6, 9), (2, 3, 7, 5)], ids=["grey", "colour"])
def test_a_shift_is_one_crop_of_the_whole_padded_stack(stack):
    obs = np.random.default_rng(0).integers(256, size=(400, *stack), dtype=np.uint8)
    shifted = Shift(2)(torch.from_numpy(obs), seeded()).numpy()
    padded = np.pad(obs, [(0, 0)] * (obs.ndim - 2) + [(2, 2)] * 2, mode="edge")
    height, width = stack[-2:]
    crops = [padded[..., y : y + height, x : x + width] for y, x in product(range(5), repeat=2)]
    matches = np.array([(crop == shifted).reshape(400, -1).all(1) for crop in crops])
    assert shifted.dtype == np.uint8
    assert (matches.sum(0) == 1).all()
    assert matches.sum(1).min() >= 5


def test_intensity_is_one_unclamped_gain_for_each_stack():
    obs = torch.tensor([10, 255], dtype=torch.uint8).expand(500, 4, 3, 2)
    gains = 1 + 0.05 * torch.randn(500, generator=seeded()).clamp(-2, 2)
    changed = Intensity(0.05)(obs, seeded())
    torch.testing.assert_close(changed, obs * gains[:, None, None, None])
    assert changed.max().item() == pytest.approx(255 * 1.1)


def test_an_update_augments_both_states_apart_and_once():
    recipe, augmentations = Recipe(members=2), [Shift(), Intensity()]
    learner, plain = build_learner(recipe, augmentations=augmentations), build_learner(recipe)
    learner.update(0.0)
    batch, generator, changed = learner.batch, seeded(), {}
    for name in ("obs", "next_obs"):
        stacks = getattr(batch, name).flatten(0, 1)
        for augmentation in augmentations:
            stacks = augmentation(stacks, generator)
        changed[name] = stacks.unflatten(0, (2, -1))
    expected = plain.objective(replace(batch, **changed), generator)
    torch.testing.assert_close(learner.objective(batch, seeded()).errors, expected.errors)


def test_the_tasks_encode_an_augmented_successor():
    recipe = Recipe(tasks=(("id", "lns"),))
    learner = build_learner(recipe, augmentations=[lambda obs, _: 255 - obs])
    learner.update(0.0)
    batch = learner.batch
    inverted = {name: 255 - getattr(batch, name) for name in ("obs", "next_obs", "successor")}
    expected = build_learner(recipe).objective(replace(batch, **inverted), seeded())
    torch.testing.assert_close(learner.objective(batch, seeded()).metrics, expected.metrics)
