"""Captured graphs at work: on a GPU if there is one, and rehearsed with tapes on the CPU."""

import numpy as np
import pytest
import torch

import rainbowx as rx
from rainbowx.agent.actor import Actor
from rainbowx.agent.graph_check import (
    DEVICE_TOLERANCE,
    TOLERANCE,
    device_error,
    graph_error,
    sample_agent,
)
from rainbowx.device.backends import Backend, CudaBackend, open_backend, torch_settings
from rainbowx.device.restoring import restoring
from rainbowx.errors import InputError
from tests.device.doubles import rehearsed_cuda
from tests.device.presets import NAMES, preset
from tests.device.test_races import arrives_whole_and_in_order
from tests.learning.building import weights

REHEARSED = ["fast", "dqn-nature", "drq", "ladder", "munchausen", "other tasks"]


def agent(backend, name="fast"):
    """After both its graphs are captured."""
    learner, actor = sample_agent(*preset(name), backend)
    obs = learner.replay.sample(2).obs
    learner.update(1e-3)
    actor.values(obs)
    assert learner.describe().startswith("replayed") == bool(backend.recording_name)
    return learner, actor, obs


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_graph_equals_eager(name):
    backends = (open_backend("cuda", graphs) for graphs in (True, False))
    assert graph_error(*preset(name, full_size=True), *backends) < TOLERANCE


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["rainbow", "btr", "drq", "renault", "dqn-nature", "gym-vector"])
def test_the_gpu_equals_the_cpu(name):
    error = device_error(*preset(name, full_size=True), open_backend("cuda", graphs=False))
    print(name, error)
    assert error < DEVICE_TOLERANCE


@pytest.mark.parametrize("name", REHEARSED)
def test_a_tape_equals_eager(name):
    with rehearsed_cuda():
        assert graph_error(*preset(name), CudaBackend(torch.device("cpu"), True), Backend(), 4) == 0


@pytest.mark.parametrize("fault", ["warm-up trains", "generator moves on", "frozen input"])
def test_the_comparison_shows_a_planted_fault(backend, fault):
    faulty = backend()
    capture, copy, copies = faulty.capture, faulty.copy, []

    def faulty_capture(work, generators, tensors, branched):
        run = capture(work, generators, tensors)
        if fault == "warm-up trains":
            with restoring(generators, ()):
                run()
        if fault == "generator moves on":
            torch.rand(1, generator=generators[0], device=faulty.device)
        return run

    def faulty_copy(destination, source, stream):
        copies.append(stream)
        if fault != "frozen input" or stream == "compute" or copies.count("copy") < 4:
            copy(destination, source, stream)

    faulty.capture, faulty.copy = faulty_capture, faulty_copy
    assert graph_error(*preset("fast"), faulty, backend(False), 4) > 5 * TOLERANCE


def test_the_learning_rate_is_not_frozen(backend):
    learner, _, _ = agent(backend())
    before = weights(learner.objective.online)
    learner.update(0.0)
    assert torch.equal(weights(learner.objective.online), before)
    learner.update(1e-3)
    assert not torch.equal(weights(learner.objective.online), before)


def test_acting_sees_the_latest_weights(backend):
    learner, actor, obs = agent(backend())
    for action in (2, 4):
        with torch.no_grad():
            learner.policy.network.head.layers[-1].bias.view(6, 51)[action, -1] += 2 * action
        assert actor.values(obs).argmax(1).tolist() == [action] * 2


@pytest.mark.parametrize(("name", "member"), [("iqn", None), ("renault", None), ("renault", 2)])
def test_an_actor_without_a_seed_gives_the_policys_values_for_any_rows(backend, name, member):
    learner, _, _ = agent(backend(), name)
    actor = Actor(learner.policy, learner.backend, 4, np.uint8, False, None, member)
    for rows in (4, 1, 3):
        obs = learner.replay.sample(rows).obs
        expected = learner.policy.values(obs, member)
        np.testing.assert_allclose(actor.values(obs), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.gpu
def test_an_encoder_that_cannot_be_deterministic_is_refused_at_the_start(tmp_path):
    settings = {"env.game": "pong", "deterministic": True, "network.encoder.pool": 4}
    with pytest.raises(InputError, match="adaptive_max_pool2d"):
        rx.Trainer(rx.load_config("btr", "smoke", overrides=settings), tmp_path / "run")


def test_the_update_sees_the_latest_target(backend):
    learner, _, _ = agent(backend(), "gym-vector")
    with torch.no_grad():
        learner.policy.network.head.layers[-1].bias += 1000
    learner.update_target()
    with torch.no_grad():
        learner.policy.network.head.layers[-1].bias -= 1000
    before, after = learner.update(0.0), learner.update(0.0)
    assert after["loss"] > 10 * before["loss"]


def test_each_replay_draws_new_noise_and_the_generator_repeats_it(backend):
    _, actor, obs = agent(backend())
    state = actor.generator.get_state()
    first, second = actor.values(obs), actor.values(obs)
    actor.generator.set_state(state)
    assert (first != second).all()
    np.testing.assert_array_equal(actor.values(obs), first)


def test_a_state_loads_into_a_captured_learner(backend):
    learner, _, _ = agent(backend(), "drq")
    learner.update(1e-4)
    state = {name: tensor.cpu().clone() for name, tensor in learner.state_dict().items()}
    seed, replay = learner.generator.get_state(), learner.replay.copy()
    expected = [learner.update(1e-4)["loss"] for _ in range(3)]
    learner.load_state_dict(state)
    learner.generator.set_state(seed)
    learner.replay = replay
    assert [learner.update(1e-4)["loss"] for _ in range(3)] == pytest.approx(expected, rel=1e-3)


def test_states_cross_between_devices(backend):
    for source, destination in ((Backend(), backend()), (backend(), Backend())):
        (saved, _, _), (loaded, _, _) = agent(source), agent(destination)
        saved.update(1e-3)
        loaded.load_state_dict(saved.state_dict())
        assert torch.equal(weights(loaded.objective), weights(saved.objective))
        assert loaded.update(1e-3) == saved.update(1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["rainbow", "btr", "renault"])
def test_deterministic_graphs_give_the_bits_of_eager_updates(name):
    def trained(graphs):
        learner, _ = sample_agent(*preset(name, full_size=True), open_backend("cuda", graphs))
        for _ in range(30):
            learner.update(1e-4)
        return weights(learner.objective.online)

    with torch_settings(1, torch.device("cuda"), deterministic=True):
        assert torch.equal(trained(True), trained(False))


def test_stamped_batches(backend):
    assert arrives_whole_and_in_order(backend(), lag=5, batches=200)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["fast", "rainbow", "btr", "drq", "renault"])
@pytest.mark.parametrize("graphs", [True, False])
def test_the_steady_loop_never_synchronises(name, graphs):
    learner, actor, obs = agent(open_backend("cuda", graphs), name)
    learner.update(1e-4)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(5):
            metrics = learner.update(1e-4)
            learner.update_target(0.5)
            values = actor.values(obs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert np.isfinite([metrics["loss"], *values.flat]).all()


@pytest.mark.parametrize(
    "devices",
    [
        ("cpu", "cpu"),
        *(
            pytest.param(pair, marks=pytest.mark.gpu)
            for pair in (("cuda", "cuda"), ("cpu", "cuda"), ("cuda", "cpu"))
        ),
    ],
    ids=" then ".join,
)
def test_a_run_resumes(tmp_path, devices):
    class StopHalfway(rx.Callback):
        def on_step(self, trainer):
            if trainer.step == 192:
                trainer.stop()

    for device, callbacks in zip(devices, ([StopHalfway()], []), strict=True):
        config = rx.load_config("smoke", overrides={"env.id": "CartPole-v1", "device": device})
        with rx.Trainer(config, tmp_path / "run", callbacks) as trainer:
            trainer.run()
            (steps_taken,) = {m.step.item() for m in trainer.loop.learner.optimizer.state.values()}
    assert (trainer.resumed_from, trainer.step, steps_taken) == (192, 256, 16)
