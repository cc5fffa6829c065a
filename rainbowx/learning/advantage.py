"""Advantage learning (Baird 1999; Bellemare et al. 2016)."""

from rainbowx.learning.bootstrap import Bootstrap
from rainbowx.learning.passes import Passes
from rainbowx.learning.returns import Target, pick


class AdvantageLearning:
    """Lowers the target of `rule` by `share` of the taken action's gap to the best one.

    The best action keeps its value, and the gaps to the others grow by 1 / (1 − share), so that
    errors of approximation reorder them less often. The online network gives the gap.
    """

    def __init__(self, rule: Bootstrap, share: float) -> None:
        self.rule, self.share = rule, share

    def __call__(self, passes: Passes) -> Target:
        q = passes.online_q
        gap = q.amax(-1) - pick(q[..., None], passes.batch.action)[..., 0]
        target = self.rule(passes)
        return target._replace(shift=target.shift.sub(gap, alpha=self.share))
