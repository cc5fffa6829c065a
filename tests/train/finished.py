"""Run folders written by hand, with the scores that a test wants."""

import json

from rainbowx import load_config
from rainbowx.evaluate.episodes import Protocol
from rainbowx.store.folder import RunFolder


def write_run(path, score=0.0, game="pong", seed=0, preset="der", finished=True, **settings):
    env = {"env.id" if "-" in game else "env.game": game}
    config = load_config(preset, overrides={**env, "seed": seed, **settings})
    folder = RunFolder(path)
    folder.path.mkdir(parents=True)
    folder.write_config(config)
    step = config.steps if finished else config.steps // 2
    folder.write_record({"finished": finished, "step": step, "updates": 1})
    row = {"kind": "eval", "protocol": Protocol.of(config).describe()}
    # The first is the best, which no report may use.
    means = {1: score + 1000, step: score}
    rows = [{**row, "step": at, "mean": mean, "returns": [mean]} for at, mean in means.items()]
    folder.metrics.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return folder
