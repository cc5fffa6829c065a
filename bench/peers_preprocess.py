"""Atari preprocessing, compared with ALE's grey conversion, NumPy's max and OpenCV's resize.

python bench/peers_preprocess.py [--games pong breakout]
"""

import sys

import cv2
import numpy as np
from tables import Table, table_parser

from rainbowx.benchmarks.preprocess import GAMES, our_pipeline, seconds_per_frame

TARGET = 10
COLUMNS = {
    "game": ("Game", ""),
    "rainbowx": ("rainbowx, µs", ".1f"),
    "peer": ("ALE, NumPy and OpenCV, µs", ".1f"),
    "ratio": ("Ratio", ".1f"),
}


def opencv_pipeline(ale):
    first, second = np.empty((2, *ale.getScreenDims()), np.uint8)
    out = np.empty((84, 84), np.uint8)

    def finish():
        ale.getScreenGrayscale(second)
        np.maximum(first, second, out=first)
        cv2.resize(first, (84, 84), dst=out, interpolation=cv2.INTER_AREA)

    return lambda: ale.getScreenGrayscale(first), finish


def main():
    parser = table_parser(__doc__)
    parser.add_argument("--games", nargs="+", default=GAMES)
    options = parser.parse_args()
    cv2.setNumThreads(1)  # OpenCV does not divide an image this small among threads anyway.
    table = Table(COLUMNS, options.json)
    for game in options.games:
        seconds = seconds_per_frame(game, {"ours": our_pipeline, "peer": opencv_pipeline})
        ours, peer = seconds["ours"] * 1e6, seconds["peer"] * 1e6
        table.add(game=game, rainbowx=ours, peer=peer, ratio=peer / ours)
    lowest = min(row["ratio"] for row in table.rows)
    print(f"The lowest ratio is {lowest:.1f}, and the target is {TARGET}.")
    return int(lowest < TARGET)


if __name__ == "__main__":
    sys.exit(main())
