"""Plain DQN in one file, on rainbowx's environments and replay.

python dqn.py --game pong --steps 1000000
"""

import argparse
import copy

import numpy as np
import torch
from torch import nn

from rainbowx import AtariVectorEnv, Replay

ENVS, BATCH_SIZE, STEPS_PER_UPDATE, TARGET_PERIOD_STEPS = 8, 32, 4, 8_000


def q_network(actions: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(4, 32, 8, stride=4),
        nn.ReLU(),
        nn.Conv2d(32, 64, 4, stride=2),
        nn.ReLU(),
        nn.Conv2d(64, 64, 3),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(3136, 512),
        nn.ReLU(),
        nn.Linear(512, actions),
    )


def train(game: str, steps: int, warmup_steps: int, device: str) -> None:
    envs = AtariVectorEnv(game, num_envs=ENVS)
    replay = Replay(1_000_000, envs=ENVS, n_step=3, alpha=0.5, seed=0)
    actions = int(envs.single_action_space.n)
    online = q_network(actions).to(device)
    target = copy.deepcopy(online).requires_grad_(False)
    optimizer = torch.optim.Adam(online.parameters(), lr=6.25e-5, eps=1.5e-4)
    rng = np.random.default_rng(0)

    def tensor(array: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(array, device=device)

    def update() -> float:
        batch = replay.sample(BATCH_SIZE, beta=0.5)
        # The reward and the discount already span n steps, and account for an episode's end.
        next_value = target(tensor(batch.next_obs) / 255).amax(1)
        td_target = tensor(batch.reward) + tensor(batch.discount) * next_value
        value = online(tensor(batch.obs) / 255).gather(1, tensor(batch.action)[:, None])[:, 0]
        losses = nn.functional.huber_loss(value, td_target, reduction="none")
        loss = (tensor(batch.weight) * losses).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        replay.update_priorities(batch.key, (td_target - value).detach().abs().cpu())
        return loss.item()

    obs, _ = envs.reset(seed=0)
    scores, loss = np.zeros(ENVS), float("nan")
    for step in range(ENVS, steps + 1, ENVS):
        with torch.no_grad():
            greedy = online(tensor(obs) / 255).argmax(1).cpu().numpy()
        exploring = rng.random(ENVS) < max(0.01, 1 - step / 250_000)
        action = np.where(exploring, rng.integers(actions, size=ENVS), greedy)
        new_obs, reward, terminated, truncated, info = envs.step(action)

        # Where an episode has ended, `new_obs` already belongs to the next one.
        next_obs, scores = new_obs.copy(), scores + reward
        for env in np.flatnonzero(terminated | truncated):
            next_obs[env] = info["final_obs"][env]
            print(f"step {step:,}: score {scores[env]:g}")
            scores[env] = 0
        replay.add(obs, action, np.sign(reward), next_obs, terminated, truncated)
        obs = new_obs

        if step > warmup_steps:
            for _ in range(ENVS // STEPS_PER_UPDATE):
                loss = update()
        if step % TARGET_PERIOD_STEPS == 0:
            target.load_state_dict(online.state_dict())
    envs.close()
    print(f"last loss {loss:.6f}; {len(replay):,} transitions in {replay.nbytes / 1e6:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--game", default="pong")
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--warmup-steps", type=int, default=20_000)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    train(**vars(parser.parse_args()))
