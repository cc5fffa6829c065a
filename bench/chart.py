"""Draw the README's chart from the JSON of peers_train.py.

python bench/chart.py results/peers_train.json docs/speed.svg

A bar is the geometric mean over the games. The background is transparent, and the colours suit both
light and dark pages.
"""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean

from matplotlib import rc_context
from matplotlib.figure import Figure

OURS, PEER, TEXT = "#2f81f7", "#9198a1", "#757d87"
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "chart", "font.size": 10, "text.color": TEXT}


def draw(record: dict) -> Figure:
    presets: dict[str, list[dict]] = {}
    for row in record["rows"]:
        if "ratio" in row:
            name = "CartPole" if row["preset"] == "gym-vector" else row["preset"]
            presets.setdefault(name, []).append(row)
    if not presets:
        raise SystemExit("The file has no row with a peer.")
    figure = Figure((6.4, 0.5 + 0.5 * len(presets)), layout="constrained")
    axes, longest = figure.subplots(), 1.0
    for position, rows in enumerate(presets.values()):
        ours, theirs = (geometric_mean(row[key] for row in rows) for key in ("speed", "peer_speed"))
        peers, ratio = " or ".join(sorted({row["peer"] for row in rows})), ours / theirs
        bars = axes.barh([position - 0.2, position + 0.2], [ratio, 1], 0.36, color=[OURS, PEER])
        labels = [f"rainbowx {ours:,.0f} ({ratio:.1f}×)", f"{peers} {theirs:,.0f}"]
        axes.bar_label(bars, labels, padding=4)
        longest = max(longest, ratio)
    axes.set_yticks(range(len(presets)), list(presets), color=TEXT, weight="bold")
    axes.set(xticks=[], xlim=(0, longest * 1.45), ylim=(len(presets) - 0.5, -0.5), frame_on=False)
    axes.tick_params(length=0)
    title = f"Training steps per second on {record['machine']['cpu_budget']} CPU cores"
    axes.set_title(f"{title}, scaled to the peer", loc="left", color=TEXT, size=11)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("results", type=Path)
    parser.add_argument("out", type=Path, help="an .svg or a .png")
    options = parser.parse_args()
    with rc_context(STYLE):
        figure = draw(json.loads(options.results.read_text()))
        figure.savefig(options.out, transparent=True, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
