import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import DQN
from stable_baselines3.common import buffers
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from rainbowx.sb3 import ReplayBuffer


class Both(ReplayBuffer):
    """Also fills Stable-Baselines3's own buffer."""

    def __init__(self, *args, n_steps=1, gamma=0.9, **kwargs):
        super().__init__(*args, n_steps=n_steps, gamma=gamma, **kwargs)
        self.theirs = buffers.NStepReplayBuffer(*args, n_steps=n_steps, gamma=gamma, **kwargs)

    def add(self, *args):
        super().add(*args)
        self.theirs.add(*args)


def dqn(env, policy="MlpPolicy", buffer=ReplayBuffer, **options):
    options = {"buffer_size": 500, "learning_starts": 50, "batch_size": 8, "seed": 0} | options
    return DQN(policy, env, replay_buffer_class=buffer, device="cpu", **options)


def assert_same_samples(model):
    buffer, env = model.replay_buffer, model.get_vec_normalize_env()
    keys = buffer.replay.copy().sample(128).key
    ours = buffer.sample(128, env)
    theirs = buffer.theirs._get_samples(keys, env)
    live = theirs.dones[:, 0] == 0
    assert live.any() and not live.all()
    for name in ("observations", "actions", "next_observations", "dones", "rewards"):
        torch.testing.assert_close(getattr(ours, name), getattr(theirs, name), msg=name)
    if ours.discounts is not None:
        torch.testing.assert_close(ours.discounts[live], theirs.discounts[live])


@pytest.mark.parametrize(("n_steps", "normalize"), [(1, False), (3, False), (3, True)])
def test_samples_equal_those_of_the_library_s_own_buffer(n_steps, normalize):
    env = make_vec_env(lambda: gym.make("CartPole-v1", max_episode_steps=17))
    env = VecNormalize(env, clip_reward=0.3) if normalize else env
    model = dqn(env, buffer=Both, replay_buffer_kwargs={"n_steps": n_steps}).learn(200)
    assert model.replay_buffer.theirs.timeouts.any()
    assert_same_samples(model)


def test_dqn_trains_on_atari_with_each_frame_stored_once():
    env = VecFrameStack(make_atari_env("ale_py:BreakoutNoFrameskip-v4", seed=0), 4)
    model = dqn(env, "CnnPolicy", Both, learning_starts=90, buffer_size=200).learn(100)
    assert model._n_updates > 0
    assert model.replay_buffer.replay.history == 4
    assert model.replay_buffer.replay.nbytes < 100 * 84 * 84
    assert_same_samples(model)


def test_the_buffer_saves_loads_and_resets(tmp_path):
    model = dqn(make_vec_env("CartPole-v1", 2), buffer_size=60).learn(80)
    model.save_replay_buffer(tmp_path / "buffer.pkl")
    expected = model.replay_buffer.sample(16)
    model.replay_buffer.reset()
    assert len(model.replay_buffer.replay) == model.replay_buffer.size() == 0
    model.load_replay_buffer(tmp_path / "buffer.pkl")
    assert model.replay_buffer.size() == 30
    assert torch.equal(model.replay_buffer.sample(16).observations, expected.observations)


@pytest.mark.filterwarnings("ignore:The last trajectory")
def test_a_second_learn_is_safe_with_optimize_memory_usage():
    model = dqn("CartPole-v1", optimize_memory_usage=True).learn(20).learn(20)
    assert len(model.replay_buffer.replay) == 40


def test_the_model_s_seed_fixes_the_draws():
    keys = [dqn("CartPole-v1").learn(40).replay_buffer.replay.sample(5).key for _ in range(2)]
    assert np.array_equal(*keys)


def test_what_it_cannot_do_is_refused():
    box, choice = gym.spaces.Box(0, 1, (4,)), gym.spaces.Discrete(2)
    with pytest.raises(ValueError, match="action space"):
        ReplayBuffer(10, box, box)
    with pytest.raises(ValueError, match="observation space"):
        ReplayBuffer(10, gym.spaces.Dict(a=box), choice)
    with pytest.raises(ValueError, match="gamma"):
        ReplayBuffer(10, box, choice, n_steps=3)
    with pytest.raises(ValueError, match="history"):
        ReplayBuffer(10, box, choice, history=3)


@pytest.mark.parametrize(("envs", "learning_starts"), [(32, 100), (1, 0)])
def test_it_trains_before_any_return_is_complete(envs, learning_starts):
    env, returns = make_vec_env("CartPole-v1", envs), {"n_steps": 5, "gamma": 0.5}
    model = dqn(env, learning_starts=learning_starts, replay_buffer_kwargs=returns).learn(4 * envs)
    assert model._n_updates == 1
    batch = model.replay_buffer.sample(64)
    assert set(batch.rewards.flatten().tolist()) == {1, 1.5, 1.75, 1.875}
    torch.testing.assert_close(batch.discounts, 1 - batch.rewards / 2)
