import pytest
import torch
from torch.nn.utils import clip_grad_norm_

from rainbowx import kernels
from rainbowx.learning.optimizers import Adam, CenteredRmsProp
from tests.kernels.comparing import launches

SHAPES = [(8, 4, 3, 3), (1, 37, 5), (3,)]
CLIPS = [(None, "global"), (2.0, "global"), (2.0, "tensor")]


class PlainRmsProp:
    """Equations 38 to 41 of Graves 2013, without momentum."""

    def __init__(self, parameters, eps, decay):
        self.parameters, self.eps, self.decay = parameters, eps, decay
        self.param_groups = [{}]
        self.means, self.squares = [0] * len(parameters), [0] * len(parameters)

    @torch.no_grad()
    def step(self):
        for i, parameter in enumerate(self.parameters):
            g = parameter.grad
            self.means[i] = self.decay * self.means[i] + (1 - self.decay) * g
            self.squares[i] = self.decay * self.squares[i] + (1 - self.decay) * g**2
            spread = (self.squares[i] - self.means[i] ** 2 + self.eps).sqrt()
            parameter -= self.param_groups[0]["lr"] * g / spread


@pytest.mark.parametrize(("clip", "scope"), CLIPS)
@pytest.mark.parametrize(
    ("kind", "by_kernel"), [("adam", True), ("adam", False), ("rmsprop", False)]
)
def test_steps_follow_the_formulas(kind, clip, scope, by_kernel):
    torch.manual_seed(0)
    theirs = [torch.randn(shape, requires_grad=True) for shape in SHAPES]
    ours = [parameter.detach().clone() for parameter in theirs]
    # Its gradients keep the usual layout, which a fused step must not mistake for this one.
    ours[0] = ours[0].contiguous(memory_format=torch.channels_last)
    if kind == "adam":
        optimizer = Adam(0.01, (0.8, 0.9), clip, scope)
        reference = torch.optim.Adam(theirs, eps=0.01, betas=(0.8, 0.9))
    else:
        optimizer = CenteredRmsProp(0.01, 0.9, clip, scope)
        reference = PlainRmsProp(theirs, 0.01, 0.9)
    optimizer.attach([parameter.requires_grad_() for parameter in ours])

    for step in range(20):
        rate = reference.param_groups[0]["lr"] = 0.1 / (step + 1)
        for parameter in theirs:
            parameter.grad = torch.randn_like(parameter) * (1 if step % 2 else 0.01)
        expected_norm = torch.cat([parameter.grad.flatten() for parameter in theirs]).norm()
        if by_kernel:
            loss = sum((a * b.grad).sum() for a, b in zip(ours, theirs, strict=True))
            with kernels.accelerate(optimizer), launches() as calls:
                norm = optimizer.minimize(loss, torch.tensor(rate))
            assert "adam" in calls
        else:
            norm = optimizer.step([p.grad.clone() for p in theirs], torch.tensor(rate))
        for group in [] if clip is None else [theirs] if scope == "global" else theirs:
            clip_grad_norm_(group, clip)
        reference.step()
        torch.testing.assert_close(norm, expected_norm)
    torch.testing.assert_close(ours, [parameter.detach() for parameter in theirs])


def test_rmsprop_survives_a_gradient_that_never_changes():
    optimizer, weight = CenteredRmsProp(decay=0.5), torch.zeros(100, requires_grad=True)
    optimizer.attach([weight])
    for _ in range(60):
        optimizer.step([torch.linspace(10, 1000, 100)], torch.tensor(1e-6))
    assert (weight < 0).all()
    assert weight.isfinite().all()
