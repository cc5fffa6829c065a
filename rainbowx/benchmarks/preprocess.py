"""The time from two screens to one frame, taken while a game is being played."""

from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from rainbowx import frames
from rainbowx.benchmarks.timing import Measurement, seconds_of, seconds_per_call, take_turns
from rainbowx.envs.atari.emulator import Cartridge, Emulator

GAMES = ("pong", "breakout", "ms_pacman", "seaquest", "battle_zone", "air_raid")

# What is called after a step's third frame, and what is called after its fourth.
Pipeline = tuple[Callable[[], object], Callable[[], object]]


def our_pipeline(ale: Any) -> Pipeline:
    reader, out = frames.ScreenReader(ale), np.empty((84, 84), np.uint8)

    def finish() -> None:
        reader.capture()
        reader.frame(out)

    return reader.capture, finish


def seconds_per_frame(
    game: str, makers: Mapping[str, Callable[[Any], Pipeline]], steps: int = 1000
) -> dict[str, float]:
    """The median time of each pipeline, over `steps` steps of random play each.

    They take turns, with the emulator running in between as it does in use. So none of them sees
    a screen twice, or finds the caches and the branch predictor warmed by itself.
    """
    with closing(Emulator(Cartridge(game, None, None))) as emulator:
        ale, rng = emulator.ale, np.random.default_rng(0)
        buttons = [action.value for action in ale.getMinimalActionSet()]

        def time_step(begin: Callable[[], object], finish: Callable[[], object]) -> float:
            if ale.game_over():
                ale.reset_game()
            button = buttons[rng.integers(len(buttons))]
            for _ in range(3):
                ale.act(button)
            seconds = seconds_of(begin)
            ale.act(button)
            return seconds + seconds_of(finish)

        timers = {name: partial(time_step, *make(ale)) for name, make in makers.items()}
        return take_turns(timers, steps)


def run() -> list[Measurement]:
    path = frames.vector_path()
    seconds = {
        (f"two screens to a frame ({path})", game): seconds_per_frame(game, {"": our_pipeline})[""]
        for game in GAMES
    }
    noise = np.random.default_rng(0).integers(256, size=(210, 160, 3), dtype=np.uint8)
    grey = frames.to_grey(noise)
    seconds["RGB to grey", "210×160"] = seconds_per_call(partial(frames.to_grey, noise))
    seconds[f"resize ({path})", "210×160 to 84×84"] = seconds_per_call(partial(frames.resize, grey))
    return [Measurement(work, case, time * 1e6, "µs") for (work, case), time in seconds.items()]
