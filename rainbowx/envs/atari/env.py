"""One Atari game under the usual protocol: no-op starts, frame skip, sticky actions, a cap."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Self

import numpy as np

from rainbowx.envs.atari.emulator import Cartridge, Emulator
from rainbowx.envs.interface import Arrays, ObservationSpec, Outcome
from rainbowx.envs.settings import AtariSettings
from rainbowx.frames import ScreenReader

NOOP, FIRE = 0, 1
CONSOLE_FRAMES_PER_SECOND = 60


@dataclass(frozen=True)
class AtariRecipe:
    """Checked settings. `buttons` is ALE's action for each of the agent's."""

    settings: AtariSettings
    spec: ObservationSpec
    frames_per_second: float
    buttons: tuple[int, ...]

    def make(self) -> "AtariEnv":
        return AtariEnv(self.settings, self.buttons, Emulator(_cartridge(self.settings)))


def atari_recipe(settings: AtariSettings) -> AtariRecipe:
    """Load the game once, to learn its actions and to check its mode and difficulty."""
    emulator = Emulator(_cartridge(settings))
    ale = emulator.ale
    actions = ale.getLegalActionSet() if settings.full_action_set else ale.getMinimalActionSet()
    emulator.close()
    spec = ObservationSpec(settings.history, settings.size, np.dtype(np.uint8), len(actions), True)
    pace = CONSOLE_FRAMES_PER_SECOND / settings.frame_skip
    return AtariRecipe(settings, spec, pace, tuple(action.value for action in actions))


class AtariEnv:
    """Follows `rainbowx.envs.interface.Env`. An episode is a whole game."""

    def __init__(
        self, settings: AtariSettings, buttons: tuple[int, ...], emulator: Emulator
    ) -> None:
        self._settings = settings
        self._buttons = buttons
        self._emulator = emulator
        self._presses = [bytes([button]) * settings.frame_skip for button in buttons]
        self._screens = ScreenReader(emulator.ale, settings.size)
        self._max_frames = settings.max_frames or sys.maxsize
        self._random = Random()
        self._seed = self._frames = self._sticky_draws = 0
        self._held = NOOP
        self.score, self.steps, self.lives = 0.0, 0, 0

    def reset(self, seed: int, frame: np.ndarray) -> None:
        settings, emulator = self._settings, self._emulator
        opening = [NOOP] * self._reseed(seed)
        if settings.fire_on_reset and FIRE in self._buttons:
            opening += [FIRE] * settings.frame_skip
        self._new_game()
        for press in opening:
            emulator.ale.act(press)
            emulator.presses.append(press)
            self._frames += 1
            self._held = press
            if emulator.ale.game_over():
                self._new_game()
        self.score, self.steps, self.lives = 0.0, 0, emulator.ale.lives()
        self._screens.restart()
        self._screens.frame(frame)

    @classmethod
    def step_all(
        cls, envs: Sequence[Self], actions: Sequence[int], frames: Sequence[np.ndarray]
    ) -> Iterable[Outcome]:
        # No Python runs between one console and the next: each would leave it with cold caches.
        presses = list(map(cls._presses_for, envs, actions))
        plays = list(map(ScreenReader._play, [env._screens for env in envs], presses, frames))
        return map(cls._account, envs, presses, plays, frames)

    def _presses_for(self, action: int) -> bytes:
        """ALE's action for each frame of the step."""
        presses = self._presses[action][: self._max_frames - self._frames]
        if not (sticky := self._settings.sticky):
            return presses
        # At each frame the held action may stay on. Once the new one has taken over, it is held.
        late = 0
        while late < len(presses):
            self._sticky_draws += 1
            if self._random.random() >= sticky:
                break
            late += 1
        presses = bytes([self._held]) * late + presses[late:]
        self._held = presses[-1]
        return presses

    def _account(
        self, presses: bytes, play: tuple[int, int, bool, bool], frame: np.ndarray
    ) -> Outcome:
        emulator, screens = self._emulator, self._screens
        reward, played, over, colours_known = play
        emulator.presses += presses[:played]
        if not colours_known:
            # A colour is learned while it is on the screen, so go back for the one that was missed.
            if not emulator.restore(emulator.state(), screens.capture):
                raise RuntimeError("the emulator did not repeat the end of a game")
            screens.frame(frame)
        if self._settings.frame_skip == 1:  # As in Gymnasium, nothing is pooled across steps.
            screens.restart()
            screens.frame(frame)
        if len(emulator.presses) >= emulator.snapshot_due:
            emulator.take_snapshot()
        lives, self.lives = self.lives, emulator.ale.lives()
        self._frames += played
        self.score += reward
        self.steps += 1
        return reward, over, self._frames >= self._max_frames, self.lives < lives

    def forget(self) -> None:
        self._emulator.power_cycle()

    def state(self) -> Arrays:
        counts = [self._seed, self._sticky_draws, self._frames, self._held, self.steps]
        return {
            **self._emulator.state(),
            "counts": np.array(counts, np.int64),
            "score": np.array([self.score]),
        }

    def restore(self, state: Mapping[str, np.ndarray]) -> bool:
        seed, draws, self._frames, self._held, self.steps = state["counts"].tolist()
        self._reseed(seed)
        self._sticky_draws = draws
        for _ in range(draws):
            self._random.random()
        restored = self._emulator.restore(state, self._screens.capture)
        self.score, self.lives = float(state["score"][0]), self._emulator.ale.lives()
        return restored

    def render(self) -> np.ndarray:
        return self._emulator.ale.getScreenRGB()

    def close(self) -> None:
        self._emulator.close()

    def _new_game(self) -> None:
        self._emulator.new_game()
        self._frames, self._held = 0, NOOP

    def _reseed(self, seed: int) -> int:
        """Start the game's generator. Its first draw, returned here, is the number of no-ops."""
        self._seed, self._sticky_draws = seed, 0
        self._random.seed(seed)
        return math.ceil((1 - self._random.random()) * self._settings.noop_max)


def _cartridge(settings: AtariSettings) -> Cartridge:
    return Cartridge(settings.game, settings.mode, settings.difficulty)
