"""The replay's speed and size, on frames of real play."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import cycle, islice, product
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from rainbowx.benchmarks.timing import Measurement, seconds_of, seconds_per_call, take_turns
from rainbowx.envs.atari.vector import AtariVectorEnv
from rainbowx.replay import Replay
from rainbowx.system.machine import cpu_budget

BATCH_SIZES = (32, 512)


class Transitions(NamedTuple):
    """The arguments of `Replay.add`."""

    obs: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_obs: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


# A function that adds a step, and an untimed one that turns the step into its arguments.
Adder = tuple[Callable[..., object], Callable[[Transitions], Sequence[Any]]]


def play(
    game: str, envs: int, policy: Callable[[np.ndarray], Any] | None = None, **settings: Any
) -> Iterator[Transitions]:
    """Steps without end, chosen at random unless there is a policy."""
    with closing(AtariVectorEnv(game, envs, **settings)) as env:
        obs, _ = env.reset(seed=0)
        env.action_space.seed(0)
        while True:
            action = np.asarray(policy(obs) if policy else env.action_space.sample())
            following, reward, terminated, truncated, info = env.step(action)
            next_obs = following.copy() if "final_obs" in info else following
            for ended in np.flatnonzero(terminated | truncated):
                next_obs[ended] = info["final_obs"][ended]
            yield Transitions(obs, action, reward, next_obs, terminated, truncated)
            obs = following


def side_by_side_steps(steps: Sequence[Transitions], envs: int) -> list[Transitions]:
    """One environment's steps, cut into `envs` stretches that run together."""
    length = len(steps) // envs
    return [
        Transitions(*map(np.concatenate, zip(*steps[start::length][:envs], strict=True)))
        for start in range(length)
    ]


def new_frame_only(step: Transitions) -> Transitions:
    return step._replace(next_obs=step.next_obs[:, -1])


def filled(capacity: int, steps: Sequence[Transitions]) -> Replay:
    """A full replay with uneven priorities, which holds `steps` over and over."""
    envs = len(steps[0].action)
    replay = Replay(capacity, envs=envs, seed=0)
    short = [Transitions(*map(np.ascontiguousarray, new_frame_only(step))) for step in steps]
    for step in islice(cycle(short), -(-capacity // envs)):
        replay.add(*step)
    replay.update_priorities(np.array(replay.keys), errors(capacity))
    return replay


def errors(count: int) -> np.ndarray:
    return np.random.default_rng(0).exponential(size=count).astype(np.float32)


def sample_and_update(
    replay: Replay, batch_size: int, reuse: bool = False, threads: int = 1
) -> Callable[[], None]:
    out, new_errors = replay.sample(batch_size) if reuse else None, errors(batch_size)

    def call() -> None:
        replay.threads = threads
        replay.update_priorities(replay.sample(batch_size, out=out).key, new_errors)

    return call


def our_adders(replay: Replay) -> dict[str, Adder]:
    return {"whole stacks": (replay.add, tuple), "new frame": (replay.add, new_frame_only)}


def seconds_per_add(adders: Mapping[str, Adder], steps: Sequence[Transitions]) -> dict[str, float]:
    """The mean time of an add, in the median of three rounds.

    Each step is written out just before it is added, as an environment would write it.
    """

    def time_adds(adder: Adder) -> float:
        add, arrange = adder
        return fmean(seconds_of(add, *(part.copy() for part in arrange(step))) for step in steps)

    return take_turns({name: partial(time_adds, each) for name, each in adders.items()}, rounds=3)


def bytes_per_transition(steps: Iterable[Transitions], count: int) -> float:
    """All of a replay's memory, divided by the `count` steps of one environment that it holds."""
    replay = Replay(count)
    for step in islice(steps, count):
        replay.add(*step)
    return replay.nbytes / len(replay)


def save_and_load_seconds(replay: Replay) -> tuple[float, float]:
    with TemporaryDirectory() as folder:
        path = Path(folder, "replay")
        return seconds_of(replay.save, path), seconds_of(Replay.load, path)


def run(game: str = "ms_pacman", steps: int = 2048, capacity: int = 200_000) -> list[Measurement]:
    alone = list(islice(play(game, 1), steps))
    together = side_by_side_steps(alone, 16)
    replay = filled(capacity, together)
    seconds, thread_counts = {}, sorted({1, cpu_budget()})
    for batch_size, threads, reuse in product(BATCH_SIZES, thread_counts, (False, True)):
        case = f"{batch_size}, threads={threads}" + (", out=" if reuse else "")
        call = sample_and_update(replay, batch_size, reuse, threads)
        seconds["sample and update", case] = seconds_per_call(call, 0.2)
    for envs, recording in ((1, alone), (16, together)):
        adders = our_adders(replay if envs == 16 else filled(capacity // 10, alone))
        for name, time in seconds_per_add(adders, recording).items():
            seconds["add", f"envs={envs}, {name}"] = time
    rows = [Measurement(work, case, time * 1e6, "µs") for (work, case), time in seconds.items()]
    for work, time in zip(("save", "load"), save_and_load_seconds(replay), strict=True):
        rows.append(Measurement(work, f"{capacity:,} transitions", time, "s"))
    size = bytes_per_transition(alone, steps)
    return [*rows, Measurement("memory", f"{game}, random play", size, "bytes a transition")]
