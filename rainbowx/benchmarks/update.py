"""The time of one update, sampling included, and of one acting pass, on real frames."""

from functools import partial

from rainbowx.benchmarks.timing import Measurement, seconds_per_call
from rainbowx.benchmarks.train import CASES, learning_loop
from rainbowx.config.loading import load_config


def run() -> list[Measurement]:
    results = []
    for preset, game in CASES:
        config = load_config(preset, overrides={"env.game": game})
        with learning_loop(config) as loop:
            learner, rate = loop.learner, config.optimizer.learning_rate.start
            update = seconds_per_call(partial(learner.update, rate), 1.0)
            act = seconds_per_call(partial(loop.actor.values, loop.envs.obs), 0.25)
        case = f"{preset} on {game}, {learner.backend.device}"
        batch_size = config.learning.batch_size
        results.append(Measurement("update", f"{case}, batch {batch_size}", update * 1e3, "ms"))
        results.append(Measurement("act", f"{case}, batch {config.env.count}", act * 1e3, "ms"))
    return results
