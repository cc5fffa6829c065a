"""Random Gymnasium spaces, an environment that records its traffic, and naive oracles."""

import itertools
from collections import OrderedDict
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces as gym

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
FLOATS = [np.float16, np.float32, np.float64]
IMAGE_RANGES = [
    (0, 1, bool),
    (0, 255, np.uint8),
    (0, 5, np.int64),
    (-1, 1, np.int8),
    (0, 4095, np.uint16),
    (-1, 1, np.float32),
    (0, 1, np.float16),
    (0, 255, np.float64),
]
KEYS = ["z", "a", "é", "b c", 3, (1, 2)]


def pick(rng, options):
    return options[rng.integers(len(options))]


def draw_discrete(rng):
    shape = pick(rng, [(1,), (2,), (1, 2), (2, 1)])
    dtype = pick(rng, INTEGERS[:-1])
    least = -3 if np.issubdtype(dtype, np.signedinteger) else 0
    nvec, start = rng.integers(1, 4, shape), rng.integers(least, 4, shape)
    return pick(
        rng,
        [
            gym.Discrete(int(rng.integers(2, 5)), start=int(rng.integers(-3, 4))),
            gym.Discrete(3, start=int(start.flat[0]), dtype=dtype),
            gym.MultiDiscrete(nvec, dtype, start=start),
            gym.MultiBinary(pick(rng, [2, list(shape)])),
        ],
    )


def draw_leaf(rng):
    shape = pick(rng, [(), (1,), (3,), (70,), (2, 3), (3, 1, 2)])
    boxes = [
        gym.Box(0, 100, shape, pick(rng, INTEGERS)),
        gym.Box(-9, 9, shape, pick(rng, FLOATS)),
        gym.Box(0, 1, shape, bool),
    ]
    return pick(rng, [*boxes, draw_discrete(rng), draw_discrete(rng), gym.Text(3, charset="ba1")])


def draw_nested(rng, leaf, depth, kinds):
    if not depth or rng.random() < 0.35:
        return leaf(rng)
    parts = [draw_nested(rng, leaf, depth - 1, kinds) for _ in range(rng.integers(1, 3))]
    if (kind := pick(rng, kinds)) is not gym.Dict:
        return kind(parts)
    keys = [KEYS[i] for i in rng.permutation(len(KEYS))]
    return gym.Dict(OrderedDict(zip(keys, parts, strict=False)))


def draw_image(rng):
    """A space, and the function that gives the frame of one of its members."""
    low, high, dtype = pick(rng, IMAGE_RANGES)
    height, width, channels = *rng.integers(5, 9, 2).tolist(), int(rng.integers(1, 5))
    shape, order = pick(
        rng,
        [
            ((height, width), "hw->hw"),
            ((height, width, channels), "hwc->chw"),
            ((channels, height, width), "chw->chw"),
            ((height, height, height), "hwc->chw"),
            ((height, height, 12), "hwc->chw"),
            ((2, height, width, 3), "shwc->schw"),
            ((2, 3, height, width), "schw->schw"),
        ],
    )

    def frame_of(obs):
        planes = np.einsum(order, obs)
        return planes.reshape(-1, *planes.shape[-2:]).squeeze()

    return gym.Box(low, high, shape, dtype), frame_of


def draw_case(seed):
    """The observation space, the action space, and the oracle of frames."""
    rng = np.random.default_rng(seed)
    actions = draw_nested(rng, draw_discrete, 2, [gym.Tuple, gym.Dict])
    while not 2 <= len(members(actions)) <= 64:
        actions = draw_nested(rng, draw_discrete, 2, [gym.Tuple, gym.Dict])
    if seed % 3 == 0:
        space, frame_of = draw_image(rng)
        return space, actions, frame_of
    space = draw_nested(rng, draw_leaf, 3, [gym.Tuple, gym.Dict, gym.Dict, gym.OneOf])
    return space, actions, lambda obs: gym.flatten(space, obs)


def members(space):
    """Every action in order, the last component varying fastest."""
    if isinstance(space, gym.Discrete):
        return [int(space.start) + i for i in range(space.n)]
    if isinstance(space, gym.Tuple):
        return list(itertools.product(*map(members, space.spaces)))
    if isinstance(space, gym.Dict):
        combinations = itertools.product(*map(members, space.values()))
        return [dict(zip(space.keys(), values, strict=True)) for values in combinations]
    sizes = getattr(space, "nvec", np.full(space.shape, 2)).ravel().tolist()
    digits = itertools.product(*map(range, sizes))
    return [np.reshape(row, space.shape) + getattr(space, "start", 0) for row in digits]


def numbers_in(action, space):
    """An action's numbers, in the order of its space."""
    if isinstance(space, gym.Dict):
        return [n for key, part in space.items() for n in numbers_in(action[key], part)]
    if isinstance(space, gym.Tuple):
        return [n for pair in zip(action, space, strict=True) for n in numbers_in(*pair)]
    return np.ravel(action).tolist()


def reordered(value):
    if isinstance(value, dict):
        return {key: reordered(value[key]) for key in reversed(value)}
    return tuple(map(reordered, value)) if isinstance(value, tuple) else value


class Drawn(gymnasium.Env):
    """Gives samples of a drawn space. `traffic` has each observation with the action it got."""

    traffic: ClassVar[list] = []

    def __init__(self, case):
        self.observation_space, self.action_space, _ = draw_case(case)

    def reset(self, seed=None, options=None):
        self.observation_space.seed(seed)
        self.steps, self.obs = 0, self.observation_space.sample()
        return reordered(self.obs), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.traffic.append((self.obs, action))
        self.steps, self.obs = self.steps + 1, self.observation_space.sample()
        return reordered(self.obs), 1.0, self.steps == 4, False, {}
