"""The replay compared with cpprb and Tianshou, on frames of real play.

python bench/peers_replay.py [sample] [add] [memory] [save] [--capacities 10000] [--game pong]
python bench/peers_replay.py memory --game pong --model RUN_DIR

rainbowx builds 3-step returns. The peers use one step, at which they are fastest. A peer is left
out at a capacity where it would take more than half of the free memory.
"""

import argparse
import sys
from itertools import cycle, islice
from statistics import mean

import cpprb
import numpy as np
from tianshou.data import Batch, PrioritizedVectorReplayBuffer

import rainbowx
from rainbowx.benchmarks import replay as ours
from rainbowx.benchmarks.timing import side_by_side
from rainbowx.report.atari_scores import SUITES
from rainbowx.system.machine import cpu_budget, free_memory_bytes

GAMES = SUITES["atari100k"]
FRAME_BYTES = 84 * 84
SAMPLE_TARGETS = {32: 2, 512: 3}
ADD_TARGETS = {"whole stacks": 2, "new frame": 5}
BYTES_TARGET = 2000
SAVE_TARGET_SECONDS = 10


class Cpprb:
    name, frames_per_transition, stack_shape = "cpprb", 8, (4, 84, 84)

    def __init__(self, capacity, envs):
        self.buffer = cpprb.PrioritizedReplayBuffer(capacity, alpha=0.5, **self.layout())

    def layout(self):
        stack = {"shape": self.stack_shape, "dtype": np.uint8}
        fields = {"obs": stack, "next_obs": stack, "act": {"dtype": np.int64}}
        return {"env_dict": {**fields, "rew": {}, "done": {}}}

    def arrange(self, step):
        return step

    def add(self, obs, action, reward, next_obs, terminated, truncated):
        self.buffer.add(obs=obs, act=action, rew=reward, next_obs=next_obs, done=terminated)

    def set_priorities(self, errors):
        self.buffer.update_priorities(np.arange(len(errors)), errors)

    def sample_and_update(self, errors):
        self.buffer.update_priorities(self.buffer.sample(len(errors), 0.4)["indexes"], errors)


class CpprbCompressed(Cpprb):
    """Stores each frame once, but only for one environment, and with the stack's axis last."""

    name, frames_per_transition, stack_shape = "cpprb compressed", 1, (84, 84, 4)

    def layout(self):
        layout = super().layout()
        del layout["env_dict"]["next_obs"]
        return {**layout, "next_of": "obs", "stack_compress": "obs"}

    def arrange(self, step):
        obs, next_obs = np.moveaxis(step.obs, 1, -1), np.moveaxis(step.next_obs, 1, -1)
        return step._replace(obs=obs, next_obs=next_obs)


class Tianshou:
    name, frames_per_transition = "Tianshou", 1

    def __init__(self, capacity, envs):
        stacking = {"stack_num": 4, "ignore_obs_next": True, "save_only_last_obs": True}
        self.buffer = PrioritizedVectorReplayBuffer(capacity, envs, alpha=0.5, beta=0.4, **stacking)

    def arrange(self, step):
        return step

    def add(self, obs, action, reward, next_obs, terminated, truncated):
        self.buffer.add(
            Batch(obs=obs, act=action, rew=reward, terminated=terminated, truncated=truncated)
        )

    def set_priorities(self, errors):
        self.buffer.update_weight(np.arange(len(errors)), errors)

    def sample_and_update(self, errors):
        self.buffer.update_weight(self.buffer.sample(len(errors))[1], errors)


def filled_peers(kinds, capacity, steps):
    """Full buffers, so that no timing includes the first touch of a page."""
    peers, envs = [], len(steps[0].action)
    budget = free_memory_bytes() / 2
    for kind in kinds:
        if (need := kind.frames_per_transition * FRAME_BYTES * capacity) < budget:
            budget -= need
            peers.append(peer := kind(capacity, envs))
            for step in islice(cycle(map(peer.arrange, steps)), capacity // envs):
                peer.add(*step)
            peer.set_priorities(ours.errors(capacity))
    return peers


def report(case, seconds, peer_seconds, compared, target):
    """Prints a row, and says whether the target was met against the fastest of `compared`."""
    ratio = min((peer_seconds[name] for name in compared), default=np.nan) / seconds
    peers = ", ".join(f"{name} {time * 1e6:,.1f}" for name, time in peer_seconds.items())
    print(f"| {case} | {seconds * 1e6:,.1f} | {peers} | {ratio:.1f} | {target} |", flush=True)
    return not ratio < target


def compare_sampling(capacity, recording):
    parallel_steps = ours.side_by_side_steps(recording, 16)
    replay = ours.filled(capacity, parallel_steps)
    peers = filled_peers([Cpprb, CpprbCompressed, Tianshou], capacity, parallel_steps)
    compared = [peer.name for peer in peers if isinstance(peer, Cpprb)]
    for batch_size, target in SAMPLE_TARGETS.items():
        errors = ours.errors(batch_size)
        calls = {
            "": ours.sample_and_update(replay, batch_size),
            ", out=": ours.sample_and_update(replay, batch_size, reuse=True),
            f", out=, {cpu_budget()} threads": ours.sample_and_update(
                replay, batch_size, reuse=True, threads=cpu_budget()
            ),
        }
        theirs = {peer.name: lambda p=peer, e=errors: p.sample_and_update(e) for peer in peers}
        seconds = side_by_side(calls | theirs, 0.3, rounds=9)
        for name in calls:
            case = f"Sample and update {batch_size} of {capacity:,}{name}"
            yield report(case, seconds[name], {p: seconds[p] for p in theirs}, compared, target)


def compare_adding(capacity, recording):
    for envs, steps in ((1, recording), (16, ours.side_by_side_steps(recording, 16))):
        kinds = [Cpprb, Tianshou] if envs > 1 else [Cpprb, CpprbCompressed, Tianshou]
        theirs = {p.name: (p.add, p.arrange) for p in filled_peers(kinds, capacity, steps)}
        seconds = ours.seconds_per_add(
            ours.our_adders(ours.filled(capacity, steps)) | theirs, steps
        )
        for name, target in ADD_TARGETS.items():
            case = f"Add {envs} to {capacity:,}, {name}"
            yield report(case, seconds[name], {p: seconds[p] for p in theirs}, theirs, target)


def time_saving(capacity, recording):
    replay = ours.filled(capacity, ours.side_by_side_steps(recording, 16))
    save, load = ours.save_and_load_seconds(replay)
    print(
        f"{capacity:,} transitions, {replay.nbytes:,} bytes: save {save:.2f} s, load {load:.2f} s"
    )
    yield max(save, load) < SAVE_TARGET_SECONDS


def measure_memory(games, policy, steps):
    print("| Game | Bytes per transition |\n|---|---|")
    sizes = []
    for game in games:
        sizes.append(ours.bytes_per_transition(ours.play(game, 1, policy), steps))
        print(f"| {game} | {sizes[-1]:,.0f} |", flush=True)
    print(f"The mean is {mean(sizes):,.0f}, and the target is {BYTES_TARGET:,} over many games.")
    return len(games) == 1 or mean(sizes) <= BYTES_TARGET


def main():
    timings = {"sample": compare_sampling, "add": compare_adding, "save": time_saving}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", nargs="*", help="any of sample, add, save and memory; default all")
    parser.add_argument("--capacities", nargs="+", type=int, default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--game", help="default: ms_pacman for timings, and 26 games for memory")
    parser.add_argument("--model", help="a run of --game whose policy plays; default random play")
    parser.add_argument("--steps", type=int, default=10_000, help="steps per game, for memory")
    options = parser.parse_args()
    work = options.work or [*timings, "memory"]
    if unknown := set(work) - {*timings, "memory"}:
        parser.error(f"unknown work: {', '.join(unknown)}")
    if options.model and not options.game:
        parser.error("--model needs --game")
    policy = rainbowx.load_policy(options.model) if options.model else None

    met = []
    if chosen := [timing for name, timing in timings.items() if name in work]:
        recording = list(islice(ours.play(options.game or "ms_pacman", 1, policy), 2048))
        print("| Work | rainbowx, µs | Peers, µs | Ratio | Target |\n|---|---|---|---|---|")
        for timing in chosen:
            for capacity in options.capacities:
                met.extend(timing(capacity, recording))
    if "memory" in work:
        met.append(measure_memory([options.game] if options.game else GAMES, policy, options.steps))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
