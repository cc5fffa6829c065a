"""Some of a pool's environments, stepped one after another by one process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rainbowx.envs.interface import Arrays, Recipe
from rainbowx.envs.settings import RewardClip
from rainbowx.envs.workers.board import RESET, STAND, Board


class Game(NamedTuple):
    """A finished whole game: its environment, its raw return, and its length in steps."""

    env: int
    score: float
    steps: int


@dataclass(frozen=True)
class Rules:
    """How steps are reported. With `autoreset`, an episode's end starts the next at once."""

    reward_clip: RewardClip
    life_terminal: bool
    autoreset: bool


class Shard:
    """The environments numbered by `indices`, and their rows of the board."""

    def __init__(self, recipe: Recipe, rules: Rules, board: Board, indices: range) -> None:
        self._rules, self._board, self._indices = rules, board, indices
        self._envs = [recipe.make() for _ in indices]
        self._streams = [0] * len(indices)
        rows = slice(indices.start, indices.stop)
        self._orders = board.orders[rows]
        self._pages = list(board.stacks[:, rows])
        self._newest = [list(page[:, -1]) for page in self._pages]
        self._page_bytes = [page.reshape(-1).view(np.uint8).data for page in self._pages]
        self._shift_bytes = board.first_frames[0].nbytes if recipe.spec.history > 1 else 0
        # A memoryview sets one element in half of NumPy's time.
        flags = (board.terminated, board.truncated, board.life_lost)
        self._results: list[Any] = [one[rows].data for one in (board.reward, *flags, board.lives)]

    def seed(self, streams: Sequence[int | None]) -> None:
        """Begin each environment's series of episodes anew, except where None is given."""
        for i, stream in enumerate(streams):
            if stream is not None:
                self._streams[i] = stream
                self._envs[i].forget()

    def step(self, source: int, target: int) -> list[Game]:
        """Carry out the board's orders, from the stacks on one page to that or another page."""
        rewards, terminals, truncations, lost_lives, lives = self._results
        clip, life_terminal = self._rules.reward_clip, self._rules.life_terminal
        envs, frames, actions = self._envs, self._newest[target], self._orders.tolist()
        stepping: Sequence[int] = range(len(envs))
        if min(actions) >= 0:
            self._shift(source, target)
        else:
            self._stand_or_reset(actions, source, target)
            stepping = [i for i in stepping if actions[i] >= 0]
            envs = [envs[i] for i in stepping]
            frames, actions = [frames[i] for i in stepping], [actions[i] for i in stepping]
        games = []
        outcomes = self._envs[0].step_all(envs, actions, frames)
        for i, env, (reward, terminated, truncated, lost) in zip(
            stepping, envs, outcomes, strict=True
        ):
            if clip and reward:
                reward = _clipped(reward, clip)
            rewards[i], truncations[i], lost_lives[i], lives[i] = reward, truncated, lost, env.lives
            terminals[i] = terminated or (lost and life_terminal)
            if terminated or truncated:
                index = self._indices[i]
                games.append(Game(index, env.score, env.steps))
                if self._rules.autoreset:
                    env.reset(self._next_seed(i), self._board.first_frames[index])
                    self._board.first_lives[index] = env.lives
        return games

    def state(self) -> list[Arrays]:
        return [
            {**env.state(), "stream": np.array([stream], np.uint64).view(np.int64)}
            for env, stream in zip(self._envs, self._streams, strict=True)
        ]

    def restore(self, states: Sequence[Mapping[str, np.ndarray]]) -> list[bool]:
        """Whether each environment was restored. One that was not must be reset."""
        self.seed([int(state["stream"].view(np.uint64)[0]) for state in states])
        return [env.restore(state) for env, state in zip(self._envs, states, strict=True)]

    def render(self, index: int) -> np.ndarray | None:
        return self._envs[self._indices.index(index)].render()

    def close(self) -> None:
        while self._envs:
            self._envs.pop().close()

    def _shift(self, source: int, target: int) -> None:
        """Age every stack in one move. What lands on the newest frames must be written over."""
        if shift := self._shift_bytes:
            self._page_bytes[target][:-shift] = self._page_bytes[source][shift:]

    def _stand_or_reset(self, orders: list[int], source: int, target: int) -> None:
        """Shift the stacks, and carry out the orders that are not actions."""
        standing = np.equal(orders, STAND)
        kept = self._pages[source][standing]
        self._shift(source, target)
        self._pages[target][standing] = kept
        for i, order in enumerate(orders):
            env, frame = self._envs[i], self._newest[target][i]
            if order == RESET:
                env.reset(self._next_seed(i), frame)
                self._pages[target][i] = frame
            if order < 0:
                for results, value in zip(self._results, (0, 0, 0, 0, env.lives), strict=True):
                    results[i] = value

    def _next_seed(self, i: int) -> int:
        # Knuth's 64-bit congruential generator; its top 31 bits suit any library's seed.
        self._streams[i] = (self._streams[i] * 6364136223846793005 + 1442695040888963407) % 2**64
        return self._streams[i] >> 33


def _clipped(reward: float, clip: float | str) -> float:
    if isinstance(clip, str):
        return 1.0 if reward > 0 else -1.0
    return max(-clip, min(clip, reward))
