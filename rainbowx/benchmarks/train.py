"""Steps per second of whole training loops, once they are learning."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from rainbowx.benchmarks.timing import Measurement, mean_seconds
from rainbowx.config.loading import amend, load_config
from rainbowx.config.schema import Config
from rainbowx.device.backends import Backend, open_backend, torch_settings
from rainbowx.train.loop import Loop
from rainbowx.train.resources import split_cpu, training_envs

WARMUP_STEPS = 2_000
UNTIMED_UPDATES = 4
UNTIMED_SECONDS = 2.0
CASES = (("fast", "pong"), ("rainbow", "pong"), ("der", "pong"), ("dqn", "pong"))


@contextmanager
def learning_loop(config: Config, backend: Backend | None = None) -> Iterator[Loop]:
    """The loop of `config` after a short warm-up and its first updates.

    Its ε is already at the end of its schedule, so that it pays for acting at every step.
    """
    changes: dict[str, object] = {
        "learning.warmup_steps": min(config.learning.warmup_steps, WARMUP_STEPS),
        "exploration.random_warmup": True,
    }
    if config.exploration.kind == "epsilon":
        schedule = config.exploration.epsilon
        changes["exploration.epsilon"] = schedule.start if schedule.end is None else schedule.end
    config = amend(config, changes.items())
    backend = backend or open_backend(config.device, config.graphs)
    cpu = split_cpu(config, backend.device.type == "cuda")
    with (
        torch_settings(cpu.threads, backend.device, config.deterministic),
        training_envs(config, cpu) as envs,
    ):
        loop = Loop(config, envs, backend)
        while not loop.learner.updates:
            began = perf_counter()
            loop.advance()
        while loop.learner.updates < UNTIMED_UPDATES and perf_counter() - began < UNTIMED_SECONDS:
            loop.advance()
        yield loop


def loop_speed(loop: Loop, seconds: float) -> float:
    """Steps per second over about `seconds`."""
    return loop.envs.count / mean_seconds(loop.advance, seconds)


def training_speed(config: Config, seconds: float) -> float:
    with learning_loop(config) as loop:
        return loop_speed(loop, seconds)


def run() -> list[Measurement]:
    configs = {
        f"{preset} on {game}": load_config(preset, overrides={"env.game": game})
        for preset, game in CASES
    }
    configs["gym-vector on CartPole-v1"] = load_config(overrides={"env.id": "CartPole-v1"})
    return [
        Measurement("train", case, training_speed(config, 2.0), "steps/s")
        for case, config in configs.items()
    ]
