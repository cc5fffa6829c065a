"""Rainbow and its family in plain PyTorch, member by member.

It shares one thing with the product: the order in which random numbers are drawn, so that two
generators in one state give both the same noise and the same fractions. It computes in torch's
default dtype.
"""

from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import nn

from tests.reference.auxiliary import TASKS
from tests.reference.networks import QNetwork, noise_size, set_noise
from tests.reference.returns import huber, project, quantile_loss


@dataclass(frozen=True)
class Recipe:
    """As it stands, a small Rainbow."""

    side: int = 28
    history: int = 4
    actions: int = 3
    convolutions: tuple = ((16, 4, 4), (32, 3, 3))
    hidden: int = 32
    dueling: str = "separate"
    noisy: bool = True
    sigma: float = 0.5
    centered: bool = False
    layer_norm: bool = False
    returns: str = "categorical"
    priority: str = "loss"
    atoms: int = 51
    reach: float = 10.0
    squared: bool = False
    quantiles: int = 7
    kappa: float = 1.0
    cosines: int = 8
    online_taus: int = 4
    target_taus: int = 5
    policy_taus: int = 6
    bootstrap: str = "double"
    advantage: float = 0.0
    bonus_from: str = "target"
    temperature: float = 0.03
    bonus_scale: float = 0.9
    bonus_floor: float = -0.05
    target_network: bool = True
    members: int = 1
    coupling: str = "own"
    tasks: tuple = ()
    aggregate: str = "sum"
    n_step: int = 3
    alpha: float = 0.5
    batch_size: int = 16
    clip: float = 10.0


class Random:
    """Draws as a product of that dtype does with that seed, and gives the default dtype."""

    def __init__(self, seed, dtype):
        self.generator, self.dtype = torch.Generator().manual_seed(seed), dtype

    def normal(self, *shape):
        drawn = torch.randn(shape, generator=self.generator, dtype=self.dtype)
        return drawn.to(torch.get_default_dtype())

    def uniform(self, *shape):
        drawn = torch.rand(shape, generator=self.generator, dtype=self.dtype)
        return drawn.to(torch.get_default_dtype())


class Model(nn.Module):
    def __init__(self, recipe):
        super().__init__()
        self.members = nn.ModuleList(QNetwork(recipe) for _ in range(recipe.members))
        names = [name for member_tasks in recipe.tasks for name in member_tasks]
        self.tasks = nn.ModuleList(TASKS[name](recipe, self.members[0]) for name in names)


class Rainbow:
    def __init__(self, recipe, learning_rate=0.0):
        self.recipe, self.online = recipe, Model(recipe)
        self.target = deepcopy(self.online)
        self.support = torch.linspace(-recipe.reach, recipe.reach, recipe.atoms)
        self.optimizer = torch.optim.Adam(self.online.parameters(), learning_rate, eps=1.5e-4)

    def step(self, loss):
        """Gives the gradient's norm."""
        self.optimizer.zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(self.online.parameters(), self.recipe.clip)
        self.optimizer.step()
        return norm.item()

    def copy_target(self):
        self.target.load_state_dict(self.online.state_dict())

    def loss(self, batches, random):
        recipe, online, target = self.recipe, self.online.members, self.target.members
        shared = recipe.coupling == "shared"
        self.redraw(online, random)
        shape = (len(target), len(target) if shared else 1, noise_size(target[0]))
        target_noise = random.normal(*shape)
        taus = self.draw_taus(random)

        total, errors = 0, []
        for m, batch in enumerate(batches):
            for net, draws in zip(target, target_noise, strict=True):
                set_noise(net, draws[m if shared else 0])
            fitted = online if recipe.coupling == "joint" else [online[m]]
            valuing = [target[m]] if recipe.coupling == "own" else target
            losses, member_errors = self.fit(batch, fitted, valuing, taus)
            total = total + (batch.weight * losses).mean()
            errors.append(member_errors.detach())
        return total + self.auxiliary_loss(batches, random), torch.stack(errors)

    def redraw(self, nets, random):
        normals = random.normal(len(nets), noise_size(nets[0]))
        for net, row in zip(nets, normals, strict=True):
            set_noise(net, row)

    def draw_taus(self, random):
        recipe = self.recipe
        if recipe.returns != "implicit":
            return {}
        counts = {"bonus": recipe.policy_taus} if recipe.bootstrap == "munchausen" else {}
        counts |= {
            "policy": recipe.policy_taus,
            "target": recipe.target_taus,
            "online": recipe.online_taus,
        }
        return {role: random.uniform(recipe.batch_size, count) for role, count in counts.items()}

    def mixture(self, nets, obs, taus=None):
        """The nets' average [B, A, K]: of probabilities, or of values."""
        outputs = [net(obs, taus) for net in nets]
        if self.recipe.returns == "categorical":
            outputs = [logits.softmax(dim=2) for logits in outputs]
        return sum(outputs) / len(nets)

    def q(self, nets, obs, taus=None):
        mixture = self.mixture(nets, obs, taus)
        if self.recipe.returns == "categorical":
            return (mixture * self.support).sum(dim=2)
        return mixture.mean(dim=2)

    @torch.no_grad()
    def bootstrap(self, batch, online, target, taus):
        """The reward [B], and the next state's return [B, K]."""
        recipe, rows = self.recipe, range(len(batch.action))
        following = self.mixture(target, batch.next_obs, taus.get("target"))
        chooser = online if recipe.bootstrap == "double" else target
        next_q = self.q(chooser, batch.next_obs, taus.get("policy"))
        if recipe.bootstrap != "munchausen":
            reward = batch.reward
            if recipe.advantage:
                q = self.q(online, batch.obs)
                reward = reward - recipe.advantage * (q.max(dim=1).values - q[rows, batch.action])
            return reward, following[rows, next_q.argmax(dim=1)]

        def scaled_log_policy(q):
            return q - recipe.temperature * torch.logsumexp(q / recipe.temperature, 1, keepdim=True)

        q = self.q(
            online if recipe.bonus_from == "online" else target, batch.obs, taus.get("bonus")
        )
        bonus = scaled_log_policy(q)[rows, batch.action].clamp(recipe.bonus_floor, 0)
        policy, penalty = torch.softmax(next_q / recipe.temperature, 1), scaled_log_policy(next_q)
        soft = sum(
            policy[:, a, None] * (following[:, a] - penalty[:, a, None])
            for a in range(recipe.actions)
        )
        return batch.reward + recipe.bonus_scale * bonus, soft

    def fit(self, batch, online, target, taus):
        """Each sample's loss, and its error for the replay."""
        recipe, rows = self.recipe, range(len(batch.action))
        reward, following = self.bootstrap(batch, online, target, taus)
        predicted = self.mixture(online, batch.obs, taus.get("online"))[rows, batch.action]
        if recipe.returns == "categorical":
            mass = project(following, reward, batch.discount, -recipe.reach, recipe.reach)
            loss = -(mass * predicted.log()).sum(dim=1)
            other = loss - torch.special.entr(mass).sum(dim=1)
        else:
            targets = reward[:, None] + batch.discount[:, None] * following
            if recipe.returns == "scalar":
                error = (targets - predicted)[:, 0]
                loss, other = error**2 if recipe.squared else huber(error), error.abs()
            else:
                count = recipe.quantiles
                midpoints = torch.tensor([[(2 * i + 1) / (2 * count) for i in range(count)]])
                loss, other = quantile_loss(
                    predicted, taus.get("online", midpoints), targets, recipe.kappa
                )
        return loss, loss if recipe.priority == "loss" else other

    def auxiliary_loss(self, batches, random):
        total, pairs = 0, zip(self.online.tasks, self.target.tasks, strict=True)
        redrawn = False
        for m, names in enumerate(self.recipe.tasks):
            for name in names:
                if name.startswith("dsc") and not redrawn:
                    self.redraw(self.target.members, random)
                    redrawn = True
                task, target_task = next(pairs)
                loss = task(
                    self.online.members[m],
                    batches[m],
                    target_net=self.target.members[m],
                    target_task=target_task,
                    random=random,
                )
                total = total + (loss / len(names) if self.recipe.aggregate == "mean" else loss)
        return total
