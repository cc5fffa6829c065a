"""The replay and the naive one, driven by the same random operations."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from rainbowx import Replay
from tests.reference.replay import NaiveReplay, Step

FRAME_TYPES = [
    ((), "int64"),
    ((3,), "uint8"),
    ((4,), "float32"),
    ((5, 7, 3), "uint8"),
    ((9, 11), "int16"),
    ((84, 84), "uint8"),
    ((701,), "float64"),
]


class Scene:
    """One environment whose frames change by anything from nothing to everything."""

    def __init__(self, rng, shape, dtype, history):
        self.rng, self.history = rng, history
        self.frame = np.zeros(shape, dtype)
        self.reset()

    def new_frame(self):
        self.frame = self.frame.copy()
        count = self.rng.choice([0, 1, 3, self.frame.size // 30, self.frame.size * 3])
        where = self.rng.integers(self.frame.size, size=count)
        self.frame.flat[where] = self.rng.integers(256, size=count)
        return self.frame

    def reset(self):
        first = self.new_frame()
        padding = [first, np.zeros_like(first), self.new_frame()][self.rng.integers(3)]
        self.obs = np.stack([padding] * (self.history - 1) + [first])

    def step(self, env, may_jump):
        obs, rng = self.obs, self.rng
        self.obs = np.stack([*obs[1:], self.new_frame()])
        if may_jump and rng.random() < 0.1:
            self.reset()
        terminated, truncated = rng.random(2) < 0.1
        step = Step(env, obs, rng.integers(-9, 9), rng.normal(), self.obs, terminated, truncated)
        # Some ends keep the stack, as a lost life does, and some resets come with no flag.
        if rng.random() < (0.7 if terminated or truncated else 0.05):
            self.reset()
        return step


def check_batch(replay, naive, rng):
    size, beta = rng.integers(1, 12), rng.random()
    batch = replay.sample(size, beta, details=True)
    for row, key in enumerate(batch.key):
        for name, expected in naive.sample_of(key).items():
            actual = getattr(batch, name)[row]
            if name in ("reward", "discount"):
                assert abs(actual - expected) < 1e-6, name
            else:
                assert np.array_equal(actual, expected), name
    np.testing.assert_allclose(batch.weight, naive.weights(batch.key, beta), rtol=1e-6)

    # Draw i overlaps stratum i of the priorities, laid out in the order of the ring.
    ring = sorted(naive.priority, key=lambda key: key % naive.capacity)
    ends = dict(zip(ring, np.cumsum([naive.priority[key] for key in ring]), strict=True))
    stratum = ends[ring[-1]] / size
    for row, key in enumerate(batch.key):
        assert ends[key] >= row * stratum - 1e-9
        assert ends[key] - naive.priority[key] <= (row + 1) * stratum + 1e-9


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(
    frame_type=st.sampled_from(FRAME_TYPES),
    envs=st.integers(1, 4),
    history=st.integers(1, 4),
    n_step=st.integers(1, 5),
    spare=st.integers(0, 30),
    alpha=st.sampled_from([0, 0.5, 0.7, 1]),
    seed=st.integers(0, 2**32),
)
def test_agrees_with_the_naive_replay(
    tmp_path_factory, frame_type, envs, history, n_step, spare, alpha, seed
):
    rng, capacity = np.random.default_rng(seed), envs * n_step + spare
    replay = Replay(capacity, *frame_type, envs, history, n_step, 0.9, alpha, seed)
    naive = NaiveReplay(capacity, n_step, 0.9, alpha)
    scenes = [Scene(rng, *frame_type, history) for _ in range(envs)]
    for turn in range(60):
        everyone, whole_stacks = rng.random(2) < 0.5
        ids = np.arange(envs) if everyone else rng.permutation(envs)[: rng.integers(envs) + 1]
        steps = [scenes[env].step(env, whole_stacks) for env in ids]
        replay.add(
            [step.obs for step in steps],
            [step.action for step in steps],
            [step.reward for step in steps],
            [step.next_obs if whole_stacks else step.next_obs[-1] for step in steps],
            [step.terminated for step in steps],
            [step.truncated for step in steps],
            env_ids=None if everyone else ids,
        )
        for step in steps:
            naive.add(step)
        if turn == 20:
            replay = replay.copy()
        if turn == 40:
            replay.save(path := tmp_path_factory.getbasetemp() / "oracle.replay")
            replay = Replay.load(path)

        keys, errors = rng.integers(len(naive.steps), size=3), rng.choice([0, 0.1, 1, 7.5], 3)
        replay.update_priorities(keys, errors)
        naive.update_priorities(keys, errors)
        assert (replay.keys, len(replay)) == (naive.keys, len(naive.keys))
        assert replay.sampleable() == len(naive.priority)
        expected = [naive.priority.get(key, 0) for key in naive.keys]
        assert np.allclose(replay.priorities(), expected, rtol=1e-12, atol=0)
        if naive.priority and turn % 3 == 0:
            check_batch(replay, naive, rng)
