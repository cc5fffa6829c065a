"""What may be passed, what is refused, and who owns the arrays."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from rainbowx import Batch, Replay
from tests.replay.stamps import add_frames, assert_equal_batches, count_on, drifting_frames, stamped

FRAMES = np.arange(2 * 3 * 5, dtype=np.uint8).reshape(2, 3, 5)
STEP = {
    "obs": FRAMES[:, :2].copy(),
    "action": np.array([1, 2]),
    "reward": np.array([2.0, 3.0]),
    "next_obs": FRAMES[:, 1:].copy(),
    "terminated": np.array([True, False]),
    "truncated": np.array([False, False]),
}


def after_one_step(**changes):
    replay = Replay(8, 5, envs=2, history=2, n_step=1, seed=0)
    replay.add(**STEP | changes)
    return replay


def unaligned(array):
    return np.frombuffer(b"x" + array.tobytes(), array.dtype, offset=1)


@pytest.mark.parametrize(
    "changes",
    [
        {name: value.tolist() for name, value in STEP.items()},
        {name: torch.tensor(value) for name, value in STEP.items()},
        {name: np.repeat(value, 2, axis=-1)[..., ::2] for name, value in STEP.items()},
        {"obs": np.asfortranarray(STEP["obs"]), "next_obs": FRAMES[:, 2]},
        {"obs": list(STEP["obs"]), "next_obs": FRAMES[:, 2:], "env_ids": range(2)},
        {"action": np.float32([[1], [2]]), "reward": np.int8([2, 3]), "terminated": [1.0, 0.0]},
        {"action": np.uint64([1, 2]), "reward": np.float16([2, 3])},
        {"action": np.array([1, 2], ">i8"), "reward": np.array([2, 3], ">f4")},
        {"action": unaligned(STEP["action"]), "reward": unaligned(STEP["reward"])},
        {"reward": torch.tensor([2, 3], dtype=torch.bfloat16, requires_grad=True)},
    ],
)
def test_every_form_of_a_step_is_stored_alike(changes):
    assert_equal_batches(after_one_step(**changes).sample(4), after_one_step().sample(4))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("obs", FRAMES, r"obs has shape \(2, 3, 5\); expected \(2, 2, 5\)"),
        ("obs", STEP["obs"].reshape(2, 5, 2), "obs has shape"),
        ("obs", STEP["obs"][0], "obs has shape"),
        ("obs", STEP["obs"] / 255, "obs has dtype float64; expected uint8"),
        ("obs", (STEP["obs"] * 100.0).tolist(), r"obs\[3\] is 300.0; expected values that fit"),
        ("obs", [[1], [1, 2]], "obs cannot be read"),
        ("obs", None, "obs has dtype object"),
        ("next_obs", FRAMES, r"next_obs has shape .*; expected \(2, 2, 5\) or \(2, 5\)"),
        ("next_obs", STEP["obs"].astype(np.int8), "next_obs has dtype int8"),
        ("action", 1, r"action has shape \(\); expected \(2,\)"),
        ("action", [1, 0.5], r"action\[1\] is 0.5"),
        ("action", [1, np.nan], r"action\[1\] is nan"),
        ("action", np.uint64([1, 2**63]), r"action\[1\]"),
        ("reward", [1, np.nan], r"reward\[1\] is nan"),
        ("reward", [1, 1e39], r"reward\[1\] is 1e\+39"),
        ("reward", ["1", "2"], "reward has dtype"),
        ("terminated", [0, 0.99], r"terminated\[1\] is 0.99"),
        ("truncated", [False] * 3, "truncated has shape"),
        ("env_ids", [0, 2], r"env_ids\[1\] is 2"),
        ("env_ids", [0, -1], r"env_ids\[1\] is -1"),
        ("env_ids", [1, 1], r"env_ids\[1\] repeats"),
        ("env_ids", [True, False], "env_ids has dtype bool"),
    ],
)
def test_a_bad_step_is_named_and_changes_nothing(name, value, message):
    replay = after_one_step()
    with pytest.raises(ValueError, match=message):
        replay.add(**STEP | {name: value})
    assert len(replay) == 2
    assert_equal_batches(replay.sample(4), after_one_step().sample(4))


def test_a_step_of_no_environments_adds_nothing():
    assert len(after_one_step(env_ids=[], **{name: v[:0] for name, v in STEP.items()})) == 0


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float32", ">f8", "complex64"])
@pytest.mark.parametrize("shape", [(3,), (1, 3), (1, 1, 3)])
def test_vectors_of_any_dtype_with_or_without_their_axes(dtype, shape):
    replay, obs = Replay(4, (3,), dtype, history=1, n_step=1), np.array([1, 0, 1], dtype)
    replay.add(obs.reshape(shape), 0, 0, [0, 1, 1], False, False)
    batch = replay.sample(1)
    assert batch.obs.dtype == dtype
    assert (batch.obs.tolist(), batch.next_obs.tolist()) == ([[[1, 0, 1]]], [[[0, 1, 1]]])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("capacity", [0, 2, 1.5, 10**10, 10**30, None]),
        ("frame_shape", [(0, 84), (-1, -1), (2.5,)]),
        ("dtype", [object, "U4", "datetime64[s]"]),
        ("envs", [0, 10**6]),
        ("history", [0, 10**6]),
        ("n_step", [0, 10**6]),
        ("gamma", [-0.1, 1.1, np.nan, "high"]),
        ("alpha", [-1, np.inf]),
        ("seed", [-1, 0.5]),
        ("members", [0, 257]),
        ("member_probability", [0, 1.5]),
        ("threads", [0]),
    ],
)
def test_bad_settings_are_named(name, values):
    for value in values:
        with pytest.raises(ValueError, match=name):
            Replay(**{"capacity": 100} | {name: value})


def test_settings_are_readable_and_only_threads_can_change():
    replay = Replay(1e6, [2, 3], np.float32, 2, 5, 7, 0.9, 0.6, 11, 3, 0.5, 2)
    replay.threads += 1
    names = "capacity frame_shape dtype envs history n_step gamma alpha seed members"
    values = [getattr(replay, name) for name in names.split()]
    assert values == [1_000_000, (2, 3), np.float32, 2, 5, 7, 0.9, 0.6, 11, 3]
    assert (replay.member_probability, replay.threads) == (0.5, 3)
    with pytest.raises(AttributeError, match="alpha is fixed"):
        replay.alpha = 0.7


def test_bad_draws_and_updates_are_named_and_use_no_randomness():
    replay = after_one_step()
    good, frozen = after_one_step().sample(4), np.empty(4, np.float32)
    frozen.flags.writeable = False
    for message, arguments in {
        "batch_size is 0": {"batch_size": 0},
        "batch_size must be a whole number .* not 2.5": {"batch_size": 2.5},
        "batch_size is 10+;": {"batch_size": 10**15},
        "beta is -1": {"beta": -1},
        "beta is nan": {"beta": np.nan},
        r"out.obs is uint8 \(4, 2, 5\); expected .* \(3, 2, 5\)": {"batch_size": 3, "out": good},
        "out.key is int32": {"out": replace(good, key=np.empty(4, np.int32))},
        "out.action is list": {"out": replace(good, action=[0] * 4)},
        "out.reward must be C-contiguous": {"out": replace(good, reward=np.empty(8, "f")[::2])},
        "out.weight must be writeable": {"out": replace(good, weight=frozen)},
        "out.rewards is NoneType": {"out": good, "details": True},
    }.items():
        with pytest.raises(ValueError, match=message):
            replay.sample(**{"batch_size": 4} | arguments)
    with pytest.raises(ValueError, match=r"errors has shape \(\); expected \(2,\)"):
        replay.update_priorities([0, 1], 0.5)
    assert_equal_batches(replay.sample(4), good)


def test_out_is_filled_in_place_with_the_fields_that_it_has():
    expected = after_one_step().sample(4, details=True)
    tensors = {name: torch.tensor(array * 0) for name, array in vars(expected).items()}
    del tensors["rewards"]
    out = Batch(**{name: tensor.numpy() for name, tensor in tensors.items()})
    assert after_one_step().sample(4, out=out) is out
    assert out.rewards is None
    for name, tensor in tensors.items():
        assert np.array_equal(tensor, getattr(expected, name))


@pytest.mark.parametrize("details", [False, True])
def test_the_layout_describes_the_fields_that_a_sample_fills(details):
    replay = after_one_step()
    batch = replay.sample(4, details=details)
    filled = {name: array for name, array in vars(batch).items() if array is not None}
    layout = replay.layout(4, details)
    assert layout == {name: (array.shape, array.dtype) for name, array in filled.items()}
    assert (layout.keys() == vars(batch).keys()) == details


def test_a_batch_is_never_overwritten_while_any_view_of_it_lives():
    replay = add_frames(Replay(64, seed=0), drifting_frames(70, 50), 64)
    views = [replay.sample(32).obs[3:, 1], torch.from_numpy(replay.sample(32).next_obs)[5]]
    copies = [np.asarray(view).copy() for view in views]
    for size in (32, 32, 31, 32, 32):
        replay.sample(size, details=True).obs.fill(0)
    del replay
    assert all(map(np.array_equal, views, copies))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("size", [100, 333])
def test_large_batches_are_exact_on_any_number_of_threads(size, threads):
    frames = drifting_frames(70, 50)[:, :83, :83].copy()  # Odd sizes, so nothing is aligned.
    batch = add_frames(Replay(64, (83, 83), threads=threads), frames, 64).sample(size, details=True)
    for stacks, start in ((batch.obs, 0), (batch.successor, 1), (batch.next_obs, 3)):
        assert np.array_equal(stacks, frames[batch.key[:, None] + start + np.arange(4)])


def test_one_thread_adds_while_another_samples():
    replay = count_on(stamped(32), 0, 3)
    with ThreadPoolExecutor(1) as pool:
        adding = pool.submit(count_on, replay, 3, 3000)
        for _ in range(500):
            batch = replay.sample(8)
            replay.update_priorities(batch.key, batch.weight)
            assert np.array_equal(batch.next_obs[:, 1], batch.key + 3)
        adding.result()


def test_the_replay_and_the_tree_import_without_torch():
    code = "import sys; from rainbowx import Replay, SumTree; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
