"""One Atari environment with no-op starts, frame skip, sticky actions and a frame cap."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from random import Random
from typing import Self

import numpy as np

from rainbowx.envs.atari.emulator import Cartridge, Emulator
from rainbowx.envs.interface import Arrays, EnvFactory, ObservationSpec, StepResult, damaged_state
from rainbowx.envs.settings import AtariSettings
from rainbowx.frames import ScreenReader

NOOP, FIRE = 0, 1
CONSOLE_FRAMES_PER_SECOND = 60


def atari_factory(settings: AtariSettings) -> EnvFactory:
    """Load the game once, to learn its actions and to check its mode and difficulty."""
    with closing(SingleAtariEnv(settings)) as env:
        actions = len(env.action_set)
    spec = ObservationSpec(settings.history, settings.size, np.dtype(np.uint8), actions, True)
    pace = CONSOLE_FRAMES_PER_SECOND / settings.frame_skip
    return EnvFactory(settings, spec, pace, partial(_make, settings))


def _make(settings: AtariSettings, seed: int) -> "SingleAtariEnv":
    return SingleAtariEnv(settings)


class SingleAtariEnv:
    """A `SingleEnv` whose episodes last until the last life is lost.

    `action_set` holds ALE's number for each of the agent's actions.
    """

    lost: Sequence[str] = ()

    def __init__(self, settings: AtariSettings) -> None:
        self._settings = settings
        self._emulator = Emulator(Cartridge(settings.game, settings.mode, settings.difficulty))
        ale = self._emulator.ale
        actions = ale.getLegalActionSet() if settings.full_action_set else ale.getMinimalActionSet()
        self.action_set = [action.value for action in actions]
        self._repeated = [bytes([action]) * settings.frame_skip for action in self.action_set]
        self._screens = ScreenReader(ale, settings.size)
        self._max_frames = settings.max_frames or sys.maxsize
        self._random = Random()
        self._seed = self._frames = self._sticky_draws = 0
        self._last_action = NOOP
        self.score, self.steps, self.lives = 0.0, 0, 0

    def reset(self, seed: int, frame: np.ndarray) -> None:
        settings, emulator = self._settings, self._emulator
        opening = [NOOP] * self._reseed(seed)
        if settings.fire_on_reset and FIRE in self.action_set:
            opening += [FIRE] * settings.frame_skip
        self._reset_emulator()
        for action in opening:
            emulator.ale.act(action)
            emulator.actions.append(action)
            self._frames += 1
            self._last_action = action
            if emulator.ale.game_over():
                self._reset_emulator()
        self.score, self.steps, self.lives = 0.0, 0, emulator.ale.lives()
        self._screens.restart()
        self._screens.frame(frame)

    @classmethod
    def step_all(
        cls, envs: Sequence[Self], actions: Sequence[int], frames: Sequence[np.ndarray]
    ) -> Iterable[StepResult]:
        # The emulators run back to back, because Python between them would evict their caches.
        frame_actions = list(map(cls._frame_actions, envs, actions))
        readers = [env._screens for env in envs]
        played = list(map(ScreenReader._play, readers, frame_actions, frames))
        return map(cls._finish_step, envs, frame_actions, played, frames)

    def _frame_actions(self, action: int) -> bytes:
        """ALE's action for each frame of the step."""
        actions = self._repeated[action][: self._max_frames - self._frames]
        if not (sticky := self._settings.sticky):
            return actions
        # The previous action may stick at each frame, until the new one has been played once.
        stuck_frames = 0
        while stuck_frames < len(actions):
            self._sticky_draws += 1
            if self._random.random() >= sticky:
                break
            stuck_frames += 1
        actions = bytes([self._last_action]) * stuck_frames + actions[stuck_frames:]
        self._last_action = actions[-1]
        return actions

    def _finish_step(
        self, actions: bytes, played: tuple[int, int, bool, bool], frame: np.ndarray
    ) -> StepResult:
        emulator, screens = self._emulator, self._screens
        reward, frames_played, terminated, colours_known = played
        emulator.actions += actions[:frames_played]
        if not colours_known:
            # A colour's grey level can be read only while it is on the screen, so replay the step.
            if not emulator.restore(emulator.state(), screens.capture):
                raise RuntimeError("the emulator did not repeat the end of an episode")
            screens.frame(frame)
        if self._settings.frame_skip == 1:  # As in Gymnasium, nothing is pooled across steps.
            screens.restart()
            screens.frame(frame)
        if len(emulator.actions) >= emulator.snapshot_due:
            emulator.take_snapshot()
        lives, self.lives = self.lives, emulator.ale.lives()
        self._frames += frames_played
        self.score += reward
        self.steps += 1
        return reward, terminated, self._frames >= self._max_frames, self.lives < lives

    def clear(self) -> None:
        self._emulator.power_cycle()

    def state(self) -> Arrays:
        counts = [self._seed, self._sticky_draws, self._frames, self._last_action, self.steps]
        return {
            **self._emulator.state(),
            "counts": np.array(counts, np.int64),
            "score": np.array([self.score]),
        }

    def restore(self, state: Mapping[str, np.ndarray]) -> bool:
        seed, draws, self._frames, self._last_action, self.steps = state["counts"].tolist()
        # There is at most one draw a frame, and repeating a count far beyond that would hang.
        if not 0 <= draws <= min(self._frames, self._max_frames) + self._settings.frame_skip:
            raise damaged_state("counts")
        self._reseed(seed)
        self._sticky_draws = draws
        for _ in range(draws):
            self._random.random()
        restored = self._emulator.restore(state, self._screens.capture)
        self.score, self.lives = float(state["score"][0]), self._emulator.ale.lives()
        return restored

    def remembers_episodes(self, steps: int) -> bool:
        return False

    def render(self) -> np.ndarray:
        return self._emulator.ale.getScreenRGB()

    def close(self) -> None:
        self._emulator.close()

    def _reset_emulator(self) -> None:
        self._emulator.reset()
        self._frames, self._last_action = 0, NOOP

    def _reseed(self, seed: int) -> int:
        """Seed the episode's generator. Its first draw, returned here, is the number of no-ops."""
        self._seed, self._sticky_draws = seed, 0
        self._random.seed(seed)
        return math.ceil((1 - self._random.random()) * self._settings.noop_max)
