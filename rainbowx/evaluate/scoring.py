"""Scoring a saved model over seeds, as ``rainbowx eval`` does."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tqdm import tqdm

from rainbowx.config.schema import Config
from rainbowx.config.seeds import Stream, derive
from rainbowx.device.backends import find_device, torch_settings
from rainbowx.envs.pool import probe
from rainbowx.envs.settings import AtariSettings
from rainbowx.errors import InputError
from rainbowx.evaluate.episodes import Protocol, Scores, play_for, play_games
from rainbowx.report.atari_scores import human_normalised, standard_game
from rainbowx.store.models import SavedModel
from rainbowx.system.machine import cpu_budget


def score(
    model: SavedModel | None,
    config: Config,
    seeds: Sequence[int],
    steps: int | None = None,
    members: bool = False,
) -> dict[str, Any]:
    """The scores of a trusted model, or of random play, under the protocol of `config`.

    Each seed plays `config.evaluation.episodes` games or, if it is given, a budget of `steps`.
    With `members`, each member of the ensemble then plays from the same starts.
    """
    protocol, policy = Protocol.of(config), None
    if model is None:
        protocol = replace(protocol, epsilon=1.0, noise=False)
    elif (spec := probe(protocol.env)) != model.spec:
        raise InputError(f"{model.path} needs {model.spec}, but these settings give {spec}.")
    else:
        policy = model.policy(config.device, trust_code=True)
    env, described = protocol.env, protocol.describe()
    workers = config.env.workers
    if isinstance(env, AtariSettings):
        if workers is None and cpu_budget() > 1:
            workers = cpu_budget()
        if not (env.noop_max > 1 or env.sticky or protocol.epsilon or protocol.noise):
            logging.getLogger("rainbowx").warning(
                "With no random no-ops, sticky actions, epsilon or noise, all games are the same."
            )

    def summarise(scores: Scores) -> dict[str, Any]:
        summary = scores.summary()
        normalised = human_normalised(standard_game(described), summary["mean"])
        return {"mean": summary["mean"], "human_normalised": normalised, **summary}

    def tick(*_: object) -> None:
        bar.update()

    def play(member: int | None) -> dict[str, Any]:
        def some(games: int, seed: int) -> Scores:
            own = (workers or 0) if games > 1 else 0
            return play_games(policy, protocol, games, seed, member=member, workers=own, watch=tick)

        starts = [derive(seed, Stream.EVALUATION) for seed in seeds]
        games = config.evaluation.episodes
        each = [play_for(steps, some, start) if steps else some(games, start) for start in starts]
        by_seed = [{"seed": seed, **summarise(own)} for seed, own in zip(seeds, each, strict=True)]
        return {**summarise(sum(each, Scores([], []))), "seeds": by_seed}

    with (
        torch_settings(config.threads or 1, find_device(config.device), config.deterministic),
        tqdm(desc="Playing", unit=" steps", disable=None, leave=False) as bar,
    ):
        result = play(None)
        if members:
            result["members"] = [play(member) for member in range(config.ensemble.members)]
    source = {"model": model and str(model.path), "step": model and model.step}
    return {**result, "protocol": described, **source}
