"""A market to trade one share in, once a day. The task follows gjoliver/atm."""

from typing import Any, Literal

import gymnasium
import numpy as np
from prices import AVERAGES, PRICES, read_prices

BUY, HOLD, SELL = range(3)
WINDOW_DAYS = 60


def squash(price: Any, reference: float) -> Any:
    """The relative change, squashed into (−1, 1) so that ±5% becomes ±0.5."""
    change = price / reference - 1
    return np.sign(change) * (1 - 2 ** (-np.abs(change) / 0.05))


class Trading(gymnasium.Env):
    """Buy, hold or sell at each day's close, knowing the days before it and the position held.

    The last `test_days` are kept for the "test" split, which trades through all of them and is
    paid in log returns. A "train" episode starts on a random earlier day, and ends with its first
    closed trade or after `episode_days`. There are no fees.
    """

    action_space = gymnasium.spaces.Discrete(3)

    def __init__(
        self,
        split: Literal["train", "test"] = "train",
        test_days: int = 300,
        episode_days: int = 30,
        **file: Any,
    ) -> None:
        if split not in ("train", "test"):
            raise ValueError(f"split must be train or test, not {split!r}.")
        self.table = read_prices(**file)
        self.testing, self.episode_days = split == "test", episode_days
        self.first_test_day = len(self.table) - test_days
        if self.first_test_day < WINDOW_DAYS + episode_days:
            raise ValueError(
                f"After the 199 days that the averages take, {len(self.table)} are left, "
                f"and {WINDOW_DAYS + episode_days + test_days} are needed."
            )
        self._prices = self.table[PRICES + AVERAGES].to_numpy()
        self._volume = self.table["volume"].to_numpy(float)
        self.close_prices = self.table["close"].to_numpy()
        size = WINDOW_DAYS * (self._prices.shape[1] + 1) + 3
        self.observation_space = gymnasium.spaces.Box(-1, 1, (size,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if self.testing:
            self.day, self.last_day = self.first_test_day, len(self.table) - 1
        else:
            latest = self.first_test_day - self.episode_days
            self.day = int(self.np_random.integers(WINDOW_DAYS, latest + 1))
            self.last_day = self.day + self.episode_days - 1
        self.position, self._entry = 0, 0.0
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        price, direction = self.close_prices[self.day], {BUY: 1, HOLD: 0, SELL: -1}[int(action)]
        ended, reward = self.day == self.last_day, 0.0
        if self.position and (ended or direction == -self.position):
            if self.testing:
                # A short can lose more than the account holds; it is then all but wiped out.
                reward = np.log(max(1 + self.position * (price / self._entry - 1), 1e-6))
            else:
                reward, ended = self.position * squash(price, self._entry), True
            self.position = 0
        elif not self.position and not ended:
            self.position, self._entry = direction, price
        self.day += 1
        return self._observe(), float(reward), ended, False, {}

    def _observe(self) -> np.ndarray:
        days, latest = slice(self.day - WINDOW_DAYS, self.day), self.close_prices[self.day - 1]
        volume = self._volume[days] - self._volume[days].min()
        window = np.column_stack([squash(self._prices[days], latest), volume / (volume.max() or 1)])
        gain = self.position * squash(latest, self._entry) if self.position else 0
        days_left = min((self.last_day + 1 - self.day) / self.episode_days, 1)
        return np.append(window, [self.position, gain, days_left]).astype(np.float32)
