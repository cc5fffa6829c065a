"""One ensemble member's part of an update, as its auxiliary tasks see it."""

from collections.abc import Mapping
from functools import cached_property

from torch import Tensor, nn

from rainbowx.learning.passes import Passes
from rainbowx.nets.encoders import flatten
from rainbowx.replay import Batch


class Member(Batch[Tensor]):
    """The member's batch, with every field of `rainbowx.Batch`, and its activations on that batch.

    Args:
        passes: The update's passes through the networks.
        index: The member's number.
        target_copies: Each task's copy in the target network.

    Attributes:
        encoded: The encoder's output for obs, with its gradient.
        streams: The head's hidden activations, [B, H] each, with their gradients.
        generator: The source of any randomness.
    """

    rewards: Tensor
    horizon: Tensor
    successor: Tensor

    def __init__(
        self, passes: Passes, index: int, target_copies: Mapping[nn.Module, nn.Module]
    ) -> None:
        super().__init__(**vars(passes.batch[index]))
        self._passes, self._index = passes, index
        activations = passes.prediction.activations
        self.encoded = activations.encoded[index]
        self.streams = [stream[index] for stream in activations.streams]
        self.generator, self.target_copies = passes.generator, target_copies

    @cached_property
    def features(self) -> Tensor:
        """`encoded`, flattened to [B, F]."""
        return flatten(self.encoded)

    @cached_property
    def encoded_successor(self) -> Tensor:
        """The online encoder's output for `successor`, with its gradient."""
        return self._passes.online.encode(self._passes.successor[self._index], self._index)[0]

    @cached_property
    def next_streams(self) -> tuple[list[Tensor], list[Tensor]]:
        """The hidden activations at next_obs, of the member's online and target networks."""
        online, target = self._passes.next_streams
        return [h[self._index] for h in online], [h[self._index] for h in target]

    def mean_if_continuing(self, losses: Tensor) -> Tensor:
        """The mean over the steps that did not terminate.

        Args:
            losses: [B].
        """
        continuing = (self.horizon > 1) | (self.discount > 0)
        return (losses * continuing).sum() / continuing.sum().clamp(min=1)
