"""Checks that the aggregates of `rainbowx report` reproduce a paper's, from its published runs.

python bench/published_scores.py atari100k_per_run.csv

The file has the Atari 100k runs of Agarwal et al. 2021, in the columns method, game, run_1, ...
"""

import argparse
import csv
import sys
from pathlib import Path

from rainbowx.report.aggregates import TITLES, aggregate
from rainbowx.report.atari_scores import human_normalised

PUBLISHED_MEDIAN_AND_MEAN = {
    "DER": (0.1894, 0.3503),
    "OTR": (0.1296, 0.2171),
    "DrQ": (0.2120, 0.3691),
    "DrQ_eps": (0.3129, 0.4647),
    "SPR": (0.3956, 0.6158),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    with parser.parse_args().path.open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.reader(file) if row]
    wrong = 0
    for method, published in PUBLISHED_MEDIAN_AND_MEAN.items():
        games = [
            [human_normalised(game, float(score)) for score in scores]
            for name, game, *scores in rows
            if name == method
        ]
        result = aggregate(games)
        agrees = tuple(round(result[name].value, 4) for name in ("median", "mean")) == published
        wrong += not agrees
        cells = (
            f"{TITLES[n]} {e.value:.4f} [{e.low:.3f}, {e.high:.3f}]" for n, e in result.items()
        )
        print(f"{method:<8}", *cells, "agrees" if agrees else f"DIFFERS from {published}", sep="  ")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
