"""How the next state is valued."""

from typing import Literal, Protocol

from torch import Tensor

from rainbowx.config import agent as settings
from rainbowx.learning.passes import Passes
from rainbowx.learning.returns import Target, pick

_MUNCHAUSEN = settings.MunchausenBootstrap.model_construct()


class Bootstrap(Protocol):
    """Builds the target of an update. It runs without gradients."""

    def __call__(self, passes: Passes) -> Target:
        """The target of an update.

        Args:
            passes: The batch, and the networks' outputs on it.
        """


class Greedy(Bootstrap):
    """The target network both chooses the next action and values it (Mnih et al. 2015)."""

    def __call__(self, passes: Passes) -> Target:
        return _greedy_target(passes, passes.target_next_q)


class Double(Bootstrap):
    """The online network chooses, and the target network values (van Hasselt et al. 2016)."""

    def __call__(self, passes: Passes) -> Target:
        return _greedy_target(passes, passes.online_next_q)


def _greedy_target(passes: Passes, q: Tensor) -> Target:
    batch = passes.batch
    return Target(batch.reward, batch.discount, pick(passes.target_next, q.argmax(-1)))


class Munchausen(Bootstrap):
    """A soft next value, and the scaled log-policy added to the reward (Vieillard et al. 2020).

    The return must be made of values: scalar, quantile or implicit quantile.

    Args:
        tau: The temperature of the softmax policy.
        alpha: Scales the bonus.
        floor: The lower bound that tau × log-policy is clipped to.
        bonus_from: The network whose policy gives the bonus, "target" or "online".
    """

    def __init__(
        self,
        tau: float = _MUNCHAUSEN.tau,
        alpha: float = _MUNCHAUSEN.alpha,
        floor: float = _MUNCHAUSEN.floor,
        bonus_from: Literal["target", "online"] = _MUNCHAUSEN.bonus_from,
    ) -> None:
        self.tau, self.alpha, self.floor, self.bonus_from = tau, alpha, floor, bonus_from

    def __call__(self, passes: Passes) -> Target:
        batch = passes.batch
        q = passes.target_q if self.bonus_from == "target" else passes.online_q
        taken = pick((q / self.tau).log_softmax(-1)[..., None], batch.action)[..., 0]
        bonus = self.alpha * (self.tau * taken).clamp(self.floor, 0)
        log_policy = (passes.target_next_q / self.tau).log_softmax(-1)[..., None]
        soft = (log_policy.exp() * (passes.target_next - self.tau * log_policy)).sum(-2)
        return Target(batch.reward + bonus, batch.discount, soft)
