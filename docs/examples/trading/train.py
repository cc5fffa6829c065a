"""Train the trading agent, and draw its trades on the test days at each evaluation.

python train.py --out runs/trading [--preset mine.yaml]
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from prices import AVERAGE_DAYS, AVERAGES
from trading import WINDOW_DAYS, Trading

import rainbowx as rx


class Chart(rx.Callback):
    def on_evaluation(self, trainer: rx.Trainer, row: dict) -> None:
        market = Trading(**trainer.config.env.settings(evaluation=True).kwargs)
        (obs, _), positions, ended = market.reset(), [], False
        while not ended:
            obs, _, ended, _, _ = market.step(trainer.loop.policy(obs))
            positions.append(market.position)
        held = market.close_prices[-1] / market.close_prices[market.first_test_day]
        title = (
            f"After {row['updates']:,} updates, 1 becomes {np.exp(row['mean']):.2f} on unseen days;"
            f" buy-and-hold gives {held:.2f}"
        )
        folder = trainer.folder.path / "charts"
        folder.mkdir(exist_ok=True)
        draw(market, np.array(positions), title).savefig(folder / f"{row['updates']:06}.png")
        print(title)


def draw(market: Trading, positions: np.ndarray, title: str) -> Figure:
    table = market.table.iloc[market.first_test_day - WINDOW_DAYS :]
    days, test_days = table.index, table.index[WINDOW_DAYS:]
    figure = Figure(figsize=(11, 6), dpi=110, layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(4, 1))
    colours = np.where(table["close"] >= table["open"], "0.55", "0.1")
    top.vlines(days, table["low"], table["high"], colours, linewidth=0.5)
    top.vlines(days, table["open"], table["close"], colours, linewidth=1.8)
    for name, span in zip(AVERAGES, AVERAGE_DAYS, strict=True):
        top.plot(days, table[name], linewidth=0.8, label=f"{span}-day average")
    for side, colour, label in ((1, "tab:green", "long"), (-1, "tab:red", "short")):
        style = {"step": "post", "color": colour, "alpha": 0.15, "linewidth": 0, "label": label}
        top.fill_between(test_days, positions == side, transform=top.get_xaxis_transform(), **style)
    top.axvline(test_days[0], color="grey")
    top.set(title=title, ylabel="Price", xlim=(days[0], days[-1]))
    bottom.vlines(days, 0, table["volume"] / 1e6, "0.5")
    bottom.set(ylabel="Volume, millions", ylim=(0, None))
    figure.legend(loc="outside lower center", ncols=7, frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", default="runs/trading")
    parser.add_argument("--preset", nargs="+", default=[], help="YAML files of further settings")
    args = parser.parse_args()
    try:
        config = rx.load_config(Path(__file__).with_name("trading.yaml"), *args.preset)
        with rx.Trainer(config, args.out, [Chart()]) as trainer:
            trainer.run()
    except ValueError as error:
        parser.error(str(error))
    except KeyboardInterrupt as stop:
        print(stop, file=sys.stderr)
        sys.exit(130)


if __name__ == "__main__":
    main()
