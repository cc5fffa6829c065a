"""Scoring a saved model over seeds, as ``rainbowx eval`` does."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tqdm import tqdm

from rainbowx.config.schema import Config
from rainbowx.config.seeds import Stream, derive
from rainbowx.device.backends import find_device, torch_settings
from rainbowx.envs.interface import require_equal
from rainbowx.envs.pool import probe
from rainbowx.envs.settings import AtariSettings
from rainbowx.evaluate.episodes import Protocol, play_episodes, play_for
from rainbowx.evaluate.playing import Scores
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

    Each seed plays `config.evaluation.episodes` episodes, or for `steps` steps if that is given.
    With `members`, each member of the ensemble then plays from the same starts.
    """
    protocol, policy = Protocol.of(config), None
    if model is None:
        protocol = replace(protocol, epsilon=1.0, noise=False)
    else:
        lead = f"{model.path} needs other observations or actions than these settings give."
        require_equal(model.spec.meaning(), probe(protocol.env).meaning(), lead)
        policy = model.policy(config.device, trust_code=True)
    env, described = protocol.env, protocol.describe()
    workers = config.env.workers
    if isinstance(env, AtariSettings):
        if workers is None and cpu_budget() > 1:
            workers = cpu_budget()
        if not (env.noop_max > 1 or env.sticky or protocol.epsilon or protocol.noise):
            logging.getLogger("rainbowx").warning(
                "Without random no-ops, sticky actions, epsilon or noise, all episodes are equal."
            )

    def summarise(scores: Scores) -> dict[str, Any]:
        summary = scores.summary()
        normalised = human_normalised(standard_game(described), summary["mean"])
        return {"mean": summary["mean"], "human_normalised": normalised, **summary}

    def play(member: int | None, episodes: int, seed: int, played: int = 0) -> Scores:
        before = bar.n
        return play_episodes(
            policy,
            protocol,
            episodes,
            seed,
            played=played,
            member=member,
            workers=(workers or 0) if episodes > 1 else 0,
            progress=lambda _, steps: bar.update(before + steps - bar.n),
        )

    def score_seeds(member: int | None) -> dict[str, Any]:
        pooled, by_seed = Scores([], []), []
        for seed in seeds:
            start = derive(seed, Stream.EVALUATION)
            if steps:
                scores = play_for(steps, partial(play, member), start)
            else:
                scores = play(member, config.evaluation.episodes, start)
            pooled += scores
            by_seed.append({"seed": seed, **summarise(scores)})
        return {**summarise(pooled), "seeds": by_seed}

    with (
        torch_settings(config.threads or 1, find_device(config.device), config.deterministic),
        tqdm(desc="Playing", unit=" steps", disable=None, leave=False) as bar,
    ):
        result = score_seeds(None)
        if members:
            result["members"] = [score_seeds(member) for member in range(config.ensemble.members)]
    source = {"model": model and str(model.path), "step": model and model.step}
    return {**result, "protocol": described, **source}
