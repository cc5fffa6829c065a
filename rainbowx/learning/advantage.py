"""Advantage learning (Baird 1999; Bellemare et al. 2016)."""

from rainbowx.learning.bootstrap import Bootstrap
from rainbowx.learning.passes import Passes
from rainbowx.learning.returns import Target, pick


class AdvantageLearning(Bootstrap):
    """Lowers another rule's target by `alpha` times the action gap, as the online network sees it.

    The best action keeps its value, and its gaps to the others grow by 1 / (1 − alpha). Errors of
    approximation then reorder the actions less often.

    Args:
        rule: The bootstrap rule whose target is lowered.
        alpha: From 0 up to, but not including, 1.
    """

    def __init__(self, rule: Bootstrap, alpha: float) -> None:
        self.rule, self.alpha = rule, alpha

    def __call__(self, passes: Passes) -> Target:
        q = passes.online_q
        gap = q.amax(-1) - pick(q[..., None], passes.batch.action)[..., 0]
        target = self.rule(passes)
        return target._replace(shift=target.shift.sub(gap, alpha=self.alpha))
