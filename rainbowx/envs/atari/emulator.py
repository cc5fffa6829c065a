"""An Atari emulator that can be restored exactly.

ALE's snapshots leave out the screen, and whether the console is in the middle of a frame (as it is
just after a reset of Q*bert or Tetris). So a state here is an earlier snapshot and the actions
taken since. Playing them again rebuilds what the snapshot lacks, and a digest checks the result.
"""

import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from ale_py import ALEInterface, ALEState, LoggerMode, roms

from rainbowx.envs.interface import Arrays
from rainbowx.errors import InputError

SNAPSHOT_PERIOD_FRAMES = 512
MAX_RECORD_FRAMES = 1 << 20
MAX_SPARE_EMULATORS = 64


@dataclass(frozen=True)
class Cartridge:
    """A game and its variant."""

    game: str
    mode: int | None
    difficulty: int | None


# Loading a ROM takes 0.1 s, nearly all for a colour table that ALE always builds. So the emulators
# of closed environments are kept for the next ones, with their state at power-on.
_spares: list[tuple[Cartridge, ALEInterface, ALEState]] = []


class Emulator:
    """An ``ALEInterface`` and a record of its episode. A caller of `ale.act` adds to `actions`."""

    def __init__(self, cartridge: Cartridge) -> None:
        self._cartridge = cartridge
        self.ale, self._power_on = _spare(cartridge) or _load(cartridge)
        self.actions = bytearray()  # One ALE action a frame.
        # The snapshot from just before the last reset, while `actions` reaches back that far.
        self._before_reset: ALEState | None = None
        self._recent: list[tuple[ALEState, int]] = []  # Each with its position in `actions`.
        self.snapshot_due = SNAPSHOT_PERIOD_FRAMES
        self.power_cycle()

    def power_cycle(self) -> None:
        """Clear what a reset leaves as it is, such as the console's memory."""
        self.ale.restoreState(self._power_on)

    def reset(self) -> None:
        self._before_reset = self.ale.cloneState()
        self._recent.clear()
        self.actions.clear()
        self.snapshot_due = SNAPSHOT_PERIOD_FRAMES
        self.ale.reset_game()

    def take_snapshot(self) -> None:
        """Shorten what `restore` has to replay. Call it once `actions` is `snapshot_due` long."""
        self._recent = [*self._recent[-1:], (self.ale.cloneState(), len(self.actions))]
        if len(self.actions) > MAX_RECORD_FRAMES:
            dropped = self._recent[0][1]
            del self.actions[:dropped]
            self._recent = [(snapshot, position - dropped) for snapshot, position in self._recent]
            self._before_reset = None
        self.snapshot_due = len(self.actions) + SNAPSHOT_PERIOD_FRAMES

    def state(self) -> Arrays:
        state: Arrays = {
            "presses": np.array(self.actions, np.uint8),
            "digest": np.array([self._digest()], np.int64),
            "recent_at": np.array([position for _, position in self._recent], np.int64),
        }
        snapshots = {f"recent_{i}": snapshot for i, (snapshot, _) in enumerate(self._recent)}
        if self._before_reset is not None:
            snapshots["before_reset"] = self._before_reset
        for name, snapshot in snapshots.items():
            state[name] = np.frombuffer(snapshot.serialize(), np.uint8).copy()
        return state

    def restore(self, state: Mapping[str, np.ndarray], on_screen: Callable[[], None]) -> bool:
        """Go back to a state, calling `on_screen` at each new screen. Returns whether it worked."""
        self.actions[:] = state["presses"].tobytes()
        self._recent = [
            (ALEState(state[f"recent_{i}"].tobytes()), position)
            for i, position in enumerate(state["recent_at"].tolist())
        ]
        self._before_reset = (
            ALEState(state["before_reset"].tobytes()) if "before_reset" in state else None
        )
        self.snapshot_due = (self._recent[-1][1] if self._recent else 0) + SNAPSHOT_PERIOD_FRAMES

        def replay_matches(actions: bytearray) -> bool:
            on_screen()
            for action in actions:
                self.ale.act(action)
                on_screen()
            return self._digest() == state["digest"][0]

        # Only the older of two snapshots is sure to be far enough back.
        if len(self._recent) == 2:
            snapshot, position = self._recent[0]
            self._settle()
            self.ale.restoreState(snapshot)
            if replay_matches(self.actions[position:]):
                return True
        if self._before_reset is None:
            return False
        self.ale.restoreState(self._before_reset)
        self.ale.reset_game()
        return replay_matches(self.actions)

    def close(self) -> None:
        """Hand the ALEInterface on to the next emulator. This one must not be used again."""
        _spares.append((self._cartridge, self.ale, self._power_on))
        del _spares[:-MAX_SPARE_EMULATORS], self.ale

    def _settle(self) -> None:
        """Leave the console between two frames, which a snapshot from mid-episode assumes."""
        self.power_cycle()
        self.ale.reset_game()
        for _ in range(60):
            self.ale.act(0)

    def _digest(self) -> int:
        return zlib.crc32(self.ale.getScreen().tobytes() + self.ale.cloneState().serialize())


def _spare(cartridge: Cartridge) -> tuple[ALEInterface, ALEState] | None:
    for spare in _spares[::-1]:
        if spare[0] == cartridge:
            with suppress(ValueError):  # Another thread has taken it.
                _spares.remove(spare)
                return spare[1:]
    return None


def _load(cartridge: Cartridge) -> tuple[ALEInterface, ALEState]:
    ALEInterface.setLoggerMode(LoggerMode.Error)
    ale = ALEInterface()
    # ALE's snapshots omit the previous action, so actions are made sticky outside it.
    ale.setFloat("repeat_action_probability", 0.0)
    ale.loadROM(str(roms.get_rom_path(cartridge.game)))
    for name, value, known, choose in (
        ("mode", cartridge.mode, ale.getAvailableModes(), ale.setMode),
        ("difficulty", cartridge.difficulty, ale.getAvailableDifficulties(), ale.setDifficulty),
    ):
        if value is not None:
            if value not in known:
                raise InputError(f"{cartridge.game} has no {name} {value}; choose from {known}.")
            choose(value)
    return ale, ale.cloneState()
