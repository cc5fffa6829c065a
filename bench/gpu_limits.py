"""Upper bounds on the speed of a run on a GPU, measured without one.

python bench/gpu_limits.py [--cases rainbow] [--cores 16] [--profile] [--json FILE]

Operations are those of the plain PyTorch path, which a GPU captures, without views. The host's time
is the processor time of the training thread, on a device that does nothing and with the emulators
left out. It includes sampling a large replay on that one thread, and the messages to as many
workers as a host with `--cores` has. CUDA's own calls are only counted: each adds microseconds.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from cProfile import Profile
from pstats import Stats
from time import thread_time
from typing import Any
from unittest.mock import patch

import torch
from arithmetic import count_work
from filling import fill_by_repeating
from gpu_cases import case_config
from tables import Table, table_parser
from torch import Tensor

from rainbowx.benchmarks.train import learning_loop
from rainbowx.device.backends import Backend, Launch, Stream
from rainbowx.envs.workers.process import Worker
from rainbowx.envs.workers.serial import SerialEnvs

TARGET_CASE, TARGET_MICROSECONDS = "rainbow", 100
TINY_NETWORK = {"network.encoder": {"kind": "conv", "layers": [[4, 21, 21]]}, "network.hidden": 8}
"""The host's work does not depend on the network, and this one is quick to capture."""
COLUMNS = {
    "case": ("Case", ""),
    "update_operations": ("Operations per update", ","),
    "acting_operations": ("Per acting pass", ","),
    "launches": ("Graph launches per step", ".3f"),
    "copies": ("Copies", ".3f"),
    "waits": ("Waits", ".3f"),
    "events": ("Event calls", ".3f"),
    "uploaded_kilobytes": ("kB uploaded", ",.0f"),
    "workers": ("Workers", ""),
    "host_microseconds": ("Host, µs per step", ".1f"),
    "cap": ("Upper bound, steps/s", ",.0f"),
}


class CountingBackend(Backend):
    """A device with memory of its own that takes no time: its graphs repeat their first result."""

    shares_host_memory = False

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def copy(self, destination: Tensor, source: Tensor, stream: Stream) -> None:
        self.counts["copies"] += 1
        if stream == "copy":
            self.counts["uploaded_kilobytes"] += source.nbytes / 1000
        elif source.dtype != torch.uint8:  # A result, which the host reads.
            destination.copy_(source)

    def record(self, stream: Stream, spare: None = None) -> None:
        self.counts["events"] += 1

    def hold(self, stream: Stream, event: None) -> None:
        self.counts["events"] += 1

    def wait(self, event: None) -> None:
        self.counts["waits"] += 1

    def capture(self, work: Launch, *_: object) -> Launch:
        result = torch.rand_like(work())

        def replay() -> Tensor:
            self.counts["launches"] += 1
            return result

        return replay


@contextmanager
def host_clock() -> Iterator[Callable[[], float]]:
    """This thread's processor time, less what it spends on stepping emulators or awaiting them."""
    left_out = 0.0

    def untimed(method: Callable) -> Callable:
        def call(*arguments: Any) -> Any:
            nonlocal left_out
            began = thread_time()
            result = method(*arguments)
            left_out += thread_time() - began
            return result

        return call

    with ExitStack() as stack:
        for owner, name in ((SerialEnvs, "step"), (Worker, "wait_for_any")):
            stack.enter_context(patch.object(owner, name, untimed(getattr(owner, name))))
        yield lambda: thread_time() - left_out


def measure(name: str, game: str, cores: int, steps: int, profile: bool) -> dict[str, Any]:
    config = case_config(name, {"env.game": game})
    count, backend = config.env.count, CountingBackend()
    workers = min(count, cores - 1) if count > 1 else 0
    settings = {"env.game": game, "env.workers": workers, "threads": 1, **TINY_NETWORK}
    with learning_loop(case_config(name, settings), backend) as loop, host_clock() as clock:
        fill_by_repeating(loop, min(config.replay.capacity, 200_000))
        loop.replay.threads, rounds = 1, -(-steps // count)
        backend.counts.clear()
        began = clock()
        for _ in range(rounds):
            loop.advance()
        seconds = (clock() - began) / (rounds * count)
        counts = {key: total / (rounds * count) for key, total in backend.counts.items()}
        if profile:
            with Profile(thread_time) as profiler:
                for _ in range(rounds):
                    loop.advance()
            Stats(profiler, stream=sys.stderr).sort_stats("tottime").print_stats(20)
        work = count_work(config, loop.spec)
    return {
        "case": name,
        "update_operations": work.update.operations.total(),
        "acting_operations": work.acting.operations.total(),
        **counts,
        "workers": workers,
        "host_microseconds": seconds * 1e6,
        "cap": 1 / seconds,
        "update_by_name": dict(work.update.operations.most_common()),
        "acting_by_name": dict(work.acting.operations.most_common()),
    }


def main() -> int:
    parser = table_parser(__doc__)
    cases = ["fast", "rainbow", "rainbow-128", "der", "btr"]
    parser.add_argument("--cases", nargs="+", default=cases, help="these, or any Atari presets")
    parser.add_argument("--game", default="pong")
    parser.add_argument("--cores", type=int, default=16, help="of the simulated host")
    parser.add_argument("--steps", type=int, default=2_048, help="timed in each case")
    parser.add_argument("--profile", action="store_true", help="show where the host's time goes")
    options = parser.parse_args()
    table = Table(COLUMNS, options.json, game=options.game, cores=options.cores)
    for name in options.cases:
        table.add(**measure(name, options.game, options.cores, options.steps, options.profile))
    print(f"The target for {TARGET_CASE} is under {TARGET_MICROSECONDS} µs per step.")
    judged = (row["host_microseconds"] for row in table.rows if row["case"] == TARGET_CASE)
    return int(any(time >= TARGET_MICROSECONDS for time in judged))


if __name__ == "__main__":
    sys.exit(main())
