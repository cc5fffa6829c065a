"""Two baselines for the loss of `latent_next_state`, whose scale changes as the encoder learns.

rainbowx train --game assault --preset der atari100k --steps 20k --set log.period=100 \
  'ensemble.tasks=[[lns, bench.latent_yardsticks:MeanMap, bench.latent_yardsticks:NoChange]]'

Each is the same loss for a prediction that learns nothing. They are logged as auxiliary tasks,
but have no gradient, so they do not affect what the run learns.
"""

from torch import Tensor, nn
from torch.nn import functional

from rainbowx.learning.member import Member
from rainbowx.nets.network import Network


class Baseline(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()

    def predict(self, member: Member) -> Tensor:
        raise NotImplementedError

    def forward(self, member: Member) -> Tensor:
        return functional.huber_loss(self.predict(member), member.encoded_successor).detach()


class MeanMap(Baseline):
    """Predicts the mean of the batch's next feature maps, so its loss measures their spread."""

    def predict(self, member: Member) -> Tensor:
        return member.encoded_successor.mean(0).expand_as(member.encoded_successor)


class NoChange(Baseline):
    """Predicts the current feature map."""

    def predict(self, member: Member) -> Tensor:
        return member.encoded
