"""On drawn spaces, the network sees and the environment receives the same by every route."""

import json

import numpy as np
import pytest
from gymnasium.vector.utils import batch_space, iterate

import rainbowx as rx
from rainbowx.envs import readers, spaces
from rainbowx.envs.pool import EnvPool, ObservationSpec
from rainbowx.envs.settings import GymSettings
from rainbowx.errors import InputError
from rainbowx.evaluate.scoring import score
from rainbowx.store.models import read_model
from tests.spaces.drawing import Drawn, draw_case, members, numbers_in, reordered
from tests.train.runs import configure, same_weights, train

DRAWN = "tests.spaces.drawing:Drawn"
TINY = {
    "env": {"id": DRAWN, "count": 1, "workers": 0, "history": 1},
    "steps": 24,
    "learning": {"warmup_steps": 16, "batch_size": 4},
    "network": {"hidden": 8, "output_gain": 30},
    "replay.n_step": 1,
    "evaluation": {"episodes": 1, "epsilon": 0, "states": 0},
}


def tiny(case, **settings):
    return configure(**TINY, **{"env.kwargs.case": case}, **settings)


def assert_same_frame(ours, expected):
    np.testing.assert_array_equal(ours.astype(np.float32), expected.astype(np.float32), strict=True)


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_a_pool_and_a_stored_description(first):
    for case in range(first, first + 50):
        _, action_space, frame_of = draw_case(case)
        actions = members(action_space)
        with EnvPool(GymSettings(DRAWN, {"case": case}), 1, seed=case) as pool:
            stored = ObservationSpec.from_json(json.loads(json.dumps(pool.spec.to_json())))
            assert stored == pool.spec
            assert (stored.actions, stored.image) == (len(actions), case % 3 == 0), stored
            for number in np.random.default_rng(case).integers(len(actions), size=6):
                pool.send([number])
                frame, (obs, action) = pool.receive().obs[0, 0], Drawn.traffic.pop()
                assert_same_frame(frame, frame_of(obs))
                assert_same_frame(stored.frame(obs), frame)
                assert numbers_in(action, action_space) == numbers_in(actions[number], action_space)


@pytest.mark.parametrize("case", range(15))
def test_training_evaluation_a_loaded_policy_and_another_run(case, tmp_path):
    _, action_space, frame_of = draw_case(case)
    actions, run = members(action_space), tmp_path / "run"
    Drawn.traffic.clear()
    trainer = train(tiny(case), run)
    played = {
        (frame_of(obs).astype(np.float32).tobytes(), *numbers_in(action, action_space))
        for obs, action in Drawn.traffic
    }
    batch = trainer.loop.replay.sample(32)
    for stack, number in zip(batch.obs, batch.action, strict=True):
        assert (
            stack.astype(np.float32).tobytes(),
            *numbers_in(actions[number], action_space),
        ) in played
    assert (trainer.config.network.encoder.kind == "conv") == (case % 3 == 0)

    policy, model = rx.load_policy(run), read_model(run)
    Drawn.traffic.clear()
    score(model, model.config, [0])
    stacks = np.array([frame_of(obs)[None] for obs, _ in Drawn.traffic])
    in_batch = policy(stacks)
    assert batch_space(action_space, 4).contains(in_batch)
    in_batch = iterate(batch_space(action_space, 4), in_batch)
    for (obs, action), stack, batched in zip(Drawn.traffic, stacks, in_batch, strict=True):
        np.testing.assert_array_equal(policy.values(reordered(obs)), policy.values(stack))
        best = actions[policy.values(stack).argmax()]
        for ours in (action, policy(obs), batched, trainer.loop.learner.policy(stack)):
            assert action_space.contains(ours) and numbers_in(ours, action_space) == numbers_in(
                best, action_space
            )

    initial = {"initial.model": run, "initial.replay": run}
    with rx.Trainer(tiny(case, **initial), tmp_path / "next") as following:
        following.save()
        assert len(following.loop.replay) == len(trainer.loop.replay)
    assert same_weights(run, tmp_path / "next")
    for part in initial:
        with pytest.raises(InputError, match=rf"(?s){part}.* there, .* here"):
            rx.Trainer(tiny(case + 1, **{part: run}), tmp_path / part)


@pytest.mark.parametrize("case", range(3))
def test_onnx(case, cli, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    space, action_space, frame_of = draw_case(case)
    with rx.Trainer(tiny(case), tmp_path) as trainer:
        trainer.save()
    assert cli("export", tmp_path, "--out", tmp_path / "a.onnx")[0] == 0
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    reader = readers.from_json(json.loads(metadata["observations"]))
    described = spaces.from_json(json.loads(metadata["action_space"]))
    assert (reader, described) == (trainer.loop.spec.reader, trainer.loop.spec.action_space)

    space.seed(0)
    stacks = np.array([frame_of(space.sample())[None] for _ in range(8)]).astype(reader.dtype)
    chosen, values = session.run(None, {"obs": stacks})
    np.testing.assert_allclose(values, trainer.loop.policy.values(stacks), rtol=1e-3, atol=1e-4)
    actions = members(action_space)
    assert [row.ravel().tolist() for row in chosen] == [
        numbers_in(actions[i], action_space) for i in values.argmax(1)
    ]
