"""From two screens to one frame, beside ALE's grey conversion, NumPy's max and OpenCV's resize.

python bench/peers_preprocess.py [--games pong breakout]
"""

import argparse
import sys

import cv2
import numpy as np

from rainbowx.benchmarks.preprocess import GAMES, our_pipeline, seconds_per_frame

TARGET = 10


def opencv_pipeline(ale):
    first, second = np.empty((2, *ale.getScreenDims()), np.uint8)
    out = np.empty((84, 84), np.uint8)

    def finish():
        ale.getScreenGrayscale(second)
        np.maximum(first, second, out=first)
        cv2.resize(first, (84, 84), dst=out, interpolation=cv2.INTER_AREA)

    return lambda: ale.getScreenGrayscale(first), finish


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--games", nargs="+", default=GAMES)
    cv2.setNumThreads(1)  # It does not divide an image this small among threads.
    print("| Game | rainbowx, µs | ALE, NumPy and OpenCV, µs | Ratio |\n|---|---|---|---|")
    ratios = []
    for game in parser.parse_args().games:
        seconds = seconds_per_frame(game, {"ours": our_pipeline, "peer": opencv_pipeline})
        ours, peer = seconds["ours"] * 1e6, seconds["peer"] * 1e6
        ratios.append(peer / ours)
        print(f"| {game} | {ours:.1f} | {peer:.1f} | {ratios[-1]:.1f} |", flush=True)
    print(f"The lowest ratio is {min(ratios):.1f}, and the target is {TARGET}.")
    return int(min(ratios) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
