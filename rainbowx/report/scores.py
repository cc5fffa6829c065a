"""The scores of several methods, as JSON, as a table and as CSV."""

import csv
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from io import StringIO
from statistics import fmean, stdev
from typing import Any

from rainbowx.report.aggregates import CONFIDENCE, TITLES, Estimate, aggregate
from rainbowx.report.atari_scores import human_normalised, standard_game
from rainbowx.report.tables import format_protocol, format_table

_CSV_COLUMNS = ("group", "name", "runs", "mean", "std", "human_normalised", "low", "high")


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
            # An environment of the user's may share its name with a game.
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
        return {
            game: {
                "runs": len(runs),
                "mean": fmean(runs.values()),
                "std": stdev(runs.values()) if len(runs) > 1 else None,
                "human_normalised": fmean(own) if (own := self.normalised.get(game)) else None,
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
        if method.is_atari and method.protocol.get("max_steps"):
            yield f"{name}: games were cut off after {method.protocol['max_steps']:,} steps."
    scored = [method for method in methods if method.normalised]
    if len({frozenset(method.normalised) for method in scored}) > 1:
        yield "The groups cover different games, so their aggregates are not comparable."
    if any(method.budget != methods[0].budget for method in methods):
        yield "The groups were trained for different budgets. --at compares them at one step."
    for kind in (True, False):
        protocols = [method.protocol for method in methods if method.is_atari == kind]
        keys = {key for own in protocols for key in own if own[key] != protocols[0].get(key)}
        if keys:
            yield f"The groups were scored under different protocols: {', '.join(sorted(keys))}."


def as_json(methods: Sequence[Method], notes: Sequence[str]) -> str:
    aggregates = {
        name: {m.label: asdict(m.aggregates[name]) if m.aggregates else None for m in methods}
        for name in TITLES
    }
    groups = {
        m.label: {"budget": m.budget, "protocol": m.protocol, "games": m.games} for m in methods
    }
    whole = {**aggregates, "confidence": CONFIDENCE, "groups": groups, "notes": notes}
    return json.dumps(whole, indent=2)


def as_table(methods: Sequence[Method]) -> str:
    games = sorted({game for method in methods for game in method.scores})
    labels = [method.label for method in methods]
    rows = [["Score ± std (runs)", *labels], ["Trained for", *map(_budget_cell, methods)]]
    rows += [[game, *(_game_cell(m.games.get(game)) for m in methods)] for game in games]
    if any(method.aggregates for method in methods):
        rows += [[], [f"Human-normalised [{CONFIDENCE:.0%} interval]", *labels]]
        for name, title in TITLES.items():
            rows.append([title, *(_estimate_cell(m.aggregates.get(name)) for m in methods)])
    protocols: dict[str, list[str]] = {}
    for method in methods:
        protocols.setdefault(format_protocol(method.protocol), []).append(method.label)
    lines = [f"Protocol of {'; '.join(names)}: {text}" for text, names in protocols.items()]
    return "\n".join([format_table(rows), "", *lines])


def as_csv(methods: Sequence[Method]) -> str:
    """A row for each game of each method, then one for each of its aggregates."""
    text = StringIO()
    writer = csv.DictWriter(text, _CSV_COLUMNS, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for method in methods:
        runs = sum(map(len, method.normalised.values()))
        rows = method.games | {
            name: {"runs": runs, "human_normalised": estimate.value, **asdict(estimate)}
            for name, estimate in method.aggregates.items()
        }
        for name, row in rows.items():
            writer.writerow({"group": _inert(method.label), "name": _inert(name), **row})
    return text.getvalue()


def _budget_cell(method: Method) -> str:
    return " or ".join(f"{count:,} {unit}" for unit, count in method.budget.items() if count)


def _game_cell(game: Mapping[str, Any] | None) -> str:
    if game is None:
        return "-"
    spread = "" if game["std"] is None else f" ± {game['std']:,.1f}"
    return f"{game['mean']:,.1f}{spread} ({game['runs']})"


def _estimate_cell(estimate: Estimate | None) -> str:
    if estimate is None:
        return "-"
    interval = "" if estimate.low is None else f" [{estimate.low:.3f}, {estimate.high:.3f}]"
    return f"{estimate.value:.3f}{interval}"


def _inert(text: str) -> str:
    """Text that a spreadsheet will not take for a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
