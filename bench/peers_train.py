"""The `rainbow` preset beside Tianshou's Rainbow, in the learning phase, on the CPU.

python bench/peers_train.py [--games pong battle_zone] [--seconds 12]

Both have 8 environments and the preset's network, batch, replay ratio, n and priorities. Tianshou
gets EnvPool, frames stored once, fused Adam and channels-last convolutions, and does not clip.
"""

import argparse
import sys
from collections.abc import Callable
from time import perf_counter

import envpool
import torch
from tianshou.algorithm import RainbowDQN
from tianshou.algorithm.modelfree.c51 import C51Policy
from tianshou.algorithm.optim import TorchOptimizerFactory
from tianshou.data import Collector, PrioritizedVectorReplayBuffer
from tianshou.env.atari.atari_network import RainbowNet
from tianshou.utils.torch_utils import policy_within_training_step

from rainbowx import load_config
from rainbowx.benchmarks.train import WARMUP_STEPS, learning_loop
from rainbowx.config.schema import Config
from rainbowx.machine import cpu_budget

TARGET = 3.0
TURNS = 4
CAPACITY = 100_000


def tianshou_round(config: Config) -> Callable[[], None]:
    """Steps every environment once and makes the updates that this earns."""
    count, learning, game = config.env.count, config.learning, config.env.name
    envs = envpool.make_gymnasium(
        f"{game.title().replace('_', '')}-v5",
        num_envs=count,
        episodic_life=True,
        reward_clip=True,
        use_fire_reset=False,
    )
    network = RainbowNet(c=4, h=84, w=84, action_shape=[envs.action_space.n], noisy_std=0.1)
    network.net.to(memory_format=torch.channels_last)
    network.net.register_forward_pre_hook(lambda _, inputs: inputs[0].div_(255))
    rate = config.optimizer.learning_rate.start
    algorithm = RainbowDQN(
        policy=C51Policy(model=network, action_space=envs.action_space),
        optim=TorchOptimizerFactory(torch.optim.Adam, lr=rate, eps=1.5e-4, fused=True),
        gamma=learning.gamma,
        n_step_return_horizon=config.replay.n_step,
        target_update_freq=2_000,
    )
    replay = PrioritizedVectorReplayBuffer(
        CAPACITY,
        count,
        alpha=config.replay.alpha,
        beta=config.replay.beta.start,
        ignore_obs_next=True,
        save_only_last_obs=True,
        stack_num=4,
    )
    collector = Collector(algorithm, envs, replay)
    collector.reset()
    collector.collect(n_step=WARMUP_STEPS, random=True)

    def one_round() -> None:
        with policy_within_training_step(algorithm.policy):
            collector.collect(n_step=count)
            for _ in range(round(count / float(learning.steps_per_update))):
                algorithm.update(replay, learning.batch_size)

    for _ in range(2):
        one_round()
    return one_round


def compare(game: str, seconds: float) -> float:
    settings = {"env.game": game, "device": "cpu", "replay.capacity": CAPACITY}
    config = load_config("rainbow", overrides=settings)
    with learning_loop(config) as loop:
        rounds = {"rainbowx": loop.advance, "Tianshou": tianshou_round(config)}
        threads = {"rainbowx": torch.get_num_threads(), "Tianshou": cpu_budget()}
        steps, spent = dict.fromkeys(rounds, 0), dict.fromkeys(rounds, 0.0)
        for _ in range(TURNS):
            for name, one_round in rounds.items():
                torch.set_num_threads(threads[name])
                began = perf_counter()
                while (elapsed := perf_counter() - began) < seconds / TURNS:
                    one_round()
                    steps[name] += config.env.count
                spent[name] += elapsed
    ours, theirs = (steps[name] / spent[name] for name in rounds)
    print(f"| {game} | {ours:.0f} | {theirs:.0f} | {ours / theirs:.2f} |", flush=True)
    return ours / theirs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--games", nargs="+", default=["pong", "breakout", "alien", "battle_zone"])
    parser.add_argument("--seconds", type=float, default=12, help="for each trainer and game")
    options = parser.parse_args()
    print("| Game | rainbowx, steps/s | Tianshou, steps/s | Ratio |\n|---|---|---|---|")
    ratios = [compare(game, options.seconds) for game in options.games]
    print(f"The lowest ratio is {min(ratios):.2f}; the target is {TARGET}.")
    return int(min(ratios) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
