"""The scores of several methods, as JSON, as a table and as CSV."""

import csv
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from io import StringIO
from typing import Any

from rainbowx.report.aggregates import CONFIDENCE, TITLES, Estimate
from rainbowx.report.scores import Method
from rainbowx.report.text import format_budget, format_protocol, format_table
from rainbowx.system.digits import format_score

_CSV_COLUMNS = ("group", "name", "runs", "mean", "std", "human_normalised", "low", "high")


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
    budgets = [format_budget(method.budget) for method in methods]
    rows = [["Score ± std (runs)", *labels], ["Trained for", *budgets]]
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


def _game_cell(game: Mapping[str, Any] | None) -> str:
    if game is None:
        return "-"
    spread = "" if game["std"] is None else f" ± {format_score(game['std'])}"
    return f"{format_score(game['mean'])}{spread} ({game['runs']})"


def _estimate_cell(estimate: Estimate | None) -> str:
    if estimate is None:
        return "-"
    interval = "" if estimate.low is None else f" [{estimate.low:.3f}, {estimate.high:.3f}]"
    return f"{estimate.value:.3f}{interval}"


def _inert(text: str) -> str:
    """Text that a spreadsheet will not take for a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
