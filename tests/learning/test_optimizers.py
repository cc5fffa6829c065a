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


@pytest.mark.parametrize("options", [{"decay": 0.5}, {"decay": 0.6, "eps": 1e-9, "clip": None}])
def test_rmsprop_survives_a_gradient_that_never_changes(options):
    optimizer, weight = CenteredRmsProp(**options), torch.zeros(100, requires_grad=True)
    optimizer.attach([weight])
    for _ in range(60):
        optimizer.step([torch.linspace(10, 1000, 100)], torch.tensor(1e-6))
    assert (weight < 0).all()
    assert weight.isfinite().all()


def test_two_parameters_with_one_gradient_tensor_are_each_clipped_once():
    first, second = (torch.zeros(4, requires_grad=True) for _ in range(2))
    optimizer = Adam(betas=(0.5, 0.5), clip=1, clip_scope="tensor")
    optimizer.attach([first, second])
    optimizer.minimize(((first + second) * torch.full((4,), 3.0)).sum(), torch.tensor(0.1))
    for moments in optimizer.state.values():
        torch.testing.assert_close(moments.exp_avg, torch.full((4,), 0.25))


def test_moments_follow_a_parameter_into_another_layout_and_type():
    weight, optimizer = torch.zeros(3, 4, requires_grad=True), Adam()
    optimizer.follow([weight])
    optimizer.step([torch.randn(3, 4)], torch.tensor(0.1))
    before = optimizer.state[weight]
    weight.data = weight.data.T.contiguous().T.double()
    optimizer.follow([weight])
    after = optimizer.state[weight]
    assert (after.exp_avg.stride(), after.exp_avg.dtype) == (weight.stride(), torch.float64)
    torch.testing.assert_close(after, before, check_dtype=False)


def test_a_hook_after_accumulation_sees_each_gradient_alone():
    weight, optimizer, seen = torch.zeros(1, requires_grad=True), Adam(), []
    weight.register_post_accumulate_grad_hook(lambda p: seen.append(p.grad.item()))
    optimizer.attach([weight])
    norms = [optimizer.minimize(slope * weight.sum(), torch.tensor(0.1)) for slope in (1, 2)]
    assert seen == norms == [1, 2]


def test_rmsprop_takes_a_variance_that_rounding_left_below_zero_as_zero():
    optimizer, weight = CenteredRmsProp(1e-4, 0.5, None), torch.zeros(1, requires_grad=True)
    optimizer.attach([weight])
    optimizer.state[weight].exp_avg.fill_(100)
    optimizer.state[weight].exp_avg_sq.fill_(9999.99)
    optimizer.step([torch.tensor([100.0])], torch.tensor(1e-4))
    assert weight.item() == pytest.approx(-1)


@pytest.mark.parametrize("by_kernel", [True, False])
def test_a_tiny_gradient_is_clipped_as_pytorch_clips_it(by_kernel):
    weight, optimizer = torch.zeros(4, requires_grad=True), Adam(betas=(0.0, 0.5), clip=1e-6)
    optimizer.attach([weight])
    with kernels.use(by_kernel), kernels.accelerate(optimizer):
        optimizer.minimize(1e-6 * weight.sum(), torch.tensor(0.1))
    weight.grad = torch.full((4,), 1e-6)
    clip_grad_norm_(weight, 1e-6)
    torch.testing.assert_close(optimizer.state[weight].exp_avg, weight.grad, rtol=1e-5, atol=0)


def test_a_parameter_of_a_new_shape_starts_from_fresh_moments():
    weight, optimizer = torch.zeros(1, requires_grad=True), Adam()
    optimizer.follow([weight])
    optimizer.step([torch.ones(1)], torch.tensor(0.1))
    weight.data = torch.zeros(3)
    optimizer.follow([weight])
    assert not any(moment.any() for moment in optimizer.state[weight])


def test_a_frozen_parameter_keeps_its_moments_for_when_it_thaws():
    weights, optimizer = [torch.zeros(1, requires_grad=True) for _ in range(2)], Adam(clip=None)
    optimizer.follow(weights)
    optimizer.minimize(sum(weights).sum(), torch.tensor(0.1))
    for trained in (False, True):
        weights[0].requires_grad_(trained)
        optimizer.follow(weights)
    moments = optimizer.state[weights[0]]
    assert (moments.step, moments.exp_avg.item()) == (1, pytest.approx(0.1))
