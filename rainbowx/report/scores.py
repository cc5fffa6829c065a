"""A method's scores by game, normalised and aggregated, and the caveats of comparing methods."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, stdev
from typing import Any

from rainbowx.report.aggregates import Estimate, aggregate
from rainbowx.report.atari_scores import human_normalised, standard_game


@dataclass(frozen=True)
class Method:
    """Runs of one config under one protocol.

    Attributes:
        scores: The score of each run, by game and then by seed.
        budget: The `steps` or `updates` of training after which they were scored.
    """

    label: str
    protocol: Mapping[str, Any]
    scores: Mapping[str, Mapping[int, float]]
    budget: Mapping[str, int | None]

    @cached_property
    def normalised(self) -> dict[str, list[float]]:
        """The runs' human-normalised scores, for the games that have a human score."""
        games = {}
        for game, runs in self.scores.items():
            # A user's environment may have the same name as an Atari game.
            known = standard_game({**self.protocol, "game": game} if self.is_atari else {})
            values = [human_normalised(known, score) for score in runs.values()]
            games[game] = [value for value in values if value is not None]
        return {game: values for game, values in games.items() if values}

    @property
    def is_atari(self) -> bool:
        return "sticky" in self.protocol

    @cached_property
    def aggregates(self) -> dict[str, Estimate]:
        return aggregate(list(self.normalised.values())) if self.normalised else {}

    @cached_property
    def games(self) -> dict[str, dict[str, Any]]:
        normalised = self.normalised
        return {
            game: {
                "runs": len(runs),
                "mean": fmean(runs.values()),
                "std": stdev(runs.values()) if len(runs) > 1 else None,
                "human_normalised": fmean(normalised[game]) if game in normalised else None,
                "seeds": list(runs),
                "scores": list(runs.values()),
            }
            for game, runs in self.scores.items()
        }


def caveats(methods: Sequence[Method]) -> Iterator[str]:
    """What a reader must know before comparing the numbers."""
    for method in methods:
        name, rest = method.label, sorted(method.scores.keys() - method.normalised.keys())
        if rest:
            yield f"{name}: no human score, so not in the aggregates: {', '.join(rest)}."
        counts = sorted({len(runs) for runs in method.normalised.values()})
        if counts[:1] == [1]:
            yield f"{name}: intervals need two or more runs of every game."
        if len(counts) > 1:
            yield f"{name}: games have {counts[0]} to {counts[-1]} runs, and each weighs the same."
    scored = [method for method in methods if method.normalised]
    if len({frozenset(method.normalised) for method in scored}) > 1:
        yield "The groups cover different games, so their aggregates are not comparable."
    if any(method.budget != methods[0].budget for method in methods):
        yield "The groups were trained for different budgets. --at compares them at one step."
    for kind in (True, False):
        protocols = [method.protocol for method in methods if method.is_atari == kind]
        keys = {key for each in protocols for key in each if each[key] != protocols[0].get(key)}
        if keys:
            yield f"The groups were scored under different protocols: {', '.join(sorted(keys))}."
