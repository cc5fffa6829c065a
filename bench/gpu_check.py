"""Build offline, run the GPU tests, profile, and time each agent with and without CUDA graphs.

    python bench/gpu_check.py

Every stage is a process of its own, so a crash or a hang costs only that stage. The report is
rewritten after each one. The exit code is 1 if any stage failed or was left out for lack of time.
"""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from time import monotonic

ROOT = Path(__file__).resolve().parent.parent
FIRST_PRESETS = ("fast", "rainbow", "der", "btr", "dqn", "renault")
PROFILED_PRESET, PROFILED_UPDATES = "rainbow", 20
LIMITS_SECONDS = {"build": 150, "doctor": 40, "tests": 150, "profile": 40, "time": 45}
CLOSING_SECONDS = 5
RESULT = "result: "


class Stages:
    """Runs Python commands in `folder` until a deadline, and keeps their logs and a report."""

    def __init__(self, out: Path, folder: Path, deadline: float, settings: dict) -> None:
        self.out, self.folder, self.deadline = out, folder, deadline
        self.report = {"version": 1, "settings": settings, "stages": {}}

    def run(self, kind: str, arguments: list, subject: str = "") -> dict:
        name, began = f"{kind}-{subject}" if subject else kind, monotonic()
        limit, log = min(LIMITS_SECONDS[kind], self.deadline - began), self.out / f"{name}.log"
        log.write_text("")
        status = self._execute(arguments, log, limit) if limit > 0 else "no time left"
        text = log.read_text(errors="replace")
        stage = {"status": status, "seconds": round(monotonic() - began, 1), "log": log.name}
        for result in re.findall(rf"^{RESULT}(\{{.*\}})$", text, re.MULTILINE):
            stage |= json.loads(result)
        if kind == "tests":
            # The verbose log names each outcome as it comes, so it outlives a run that is cut off.
            outcomes = dict(re.findall(r"^(tests/.+?) (PASSED|FAILED|ERROR|SKIPPED)", text, re.M))
            stage |= {"counts": Counter(outcomes.values()), "outcomes": outcomes}
        self.report["stages"][name] = stage
        (self.out / "report.json").write_text(json.dumps(self.report, indent=1) + "\n")
        brief = {key: value for key, value in stage.items() if key in ("counts", "graphs", "eager")}
        print(f"{name:<18}{status:<14}{stage['seconds']:6.1f} s  {json.dumps(brief)}", flush=True)
        return stage

    def _execute(self, arguments: list, log: Path, limit: float) -> str:
        path = os.pathsep.join(filter(None, [str(self.folder), os.environ.get("PYTHONPATH")]))
        with log.open("w") as output:
            process = subprocess.Popen(
                [sys.executable, "-u", *map(str, arguments)],
                cwd=self.folder,
                env={**os.environ, "PYTHONPATH": path},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        try:
            return "passed" if process.wait(limit) == 0 else "failed"
        except subprocess.TimeoutExpired:
            return "timed out"
        finally:
            # The stage's own compilers and environment workers go with it.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def agents() -> list[str]:
    """The presets that are whole agents, with the most telling first."""
    paths = sorted((ROOT / "configs").glob("*.yaml"))
    names = [path.stem for path in paths if "overlay: true" not in path.read_text("utf-8")]
    return [*FIRST_PRESETS, *(name for name in names if name not in FIRST_PRESETS)]


def check(args: argparse.Namespace) -> bool:
    deadline = monotonic() + 60 * args.minutes - CLOSING_SECONDS
    out = args.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        stages = Stages(out, folder, deadline, {**vars(args), "out": str(args.out)})
        if args.build:
            offline = ["--no-build-isolation", "--no-index", "--no-deps"]
            stages.run("build", ["-m", "pip", "install", "-v", *offline, "--target", folder, ROOT])
        # Away from the checkout, the tests import what was built, or else what is installed.
        shutil.copytree(ROOT / "tests", folder / "tests")
        shutil.copy(ROOT / "pyproject.toml", folder)
        stages.run("doctor", ["-m", "rainbowx", "doctor", "--device", args.device])
        marks = "not gpu" if args.device == "cpu" else "gpu"
        files = [f"tests/device/test_{name}.py" for name in ("graphs", "doctor")]
        stages.run("tests", ["-m", "pytest", "-v", "--tb=short", "-m", marks, *files])
        own = [Path(__file__).resolve(), "--device", args.device, "--seconds", args.seconds]
        stages.run("profile", [*own, "--out", out, "--stage", "profile"])
        for name in args.presets:
            stages.run("time", [*own, "--stage", "time", "--presets", name], name)
    print(f"The report is {out / 'report.json'}.")
    return all(stage["status"] == "passed" for stage in stages.report["stages"].values())


def preset_config(name: str, device: str, graphs: bool):
    from rainbowx import load_config

    env = {"env.id": "CartPole-v1"} if name == "gym-vector" else {"env.game": "pong"}
    return load_config(name, overrides={**env, "device": device, "graphs": graphs})


def emit(**result: object) -> None:
    print(f"\n{RESULT}{json.dumps(result)}", flush=True)


def time_preset(args: argparse.Namespace) -> None:
    """Eager goes first, so that its figure survives a capture that fails."""
    from rainbowx.benchmarks.train import training_speed

    emit(unit="steps/s")
    for mode in ("eager", "graphs"):
        config = preset_config(args.presets[0], args.device, mode == "graphs")
        emit(**{mode: round(training_speed(config, args.seconds), 1)})


def profile(args: argparse.Namespace) -> None:
    import torch

    from rainbowx.benchmarks.train import learning_loop
    from rainbowx.machine import describe_machine

    on_gpu = args.device != "cpu"
    gpu = torch.cuda.get_device_name(args.device) if on_gpu else None
    emit(machine={**describe_machine(), "gpu": gpu}, preset=PROFILED_PRESET)
    with learning_loop(preset_config(PROFILED_PRESET, args.device, graphs=True)) as loop:
        first = loop.learner.updates
        with torch.profiler.profile() as profiler:
            while loop.learner.updates < first + PROFILED_UPDATES:
                loop.advance()
            if on_gpu:
                torch.cuda.synchronize()
        updates = loop.learner.updates - first
    events, key = profiler.key_averages(), f"self_{'device' if on_gpu else 'cpu'}_time_total"
    table = events.table(sort_by=key, row_limit=100, max_name_column_width=100)
    (args.out / "profile.txt").write_text(f"{table}\n{updates} updates, with their acting\n")
    profiler.export_chrome_trace(str(args.out / "profile.json.gz"))
    slowest = sorted(events, key=lambda event: -getattr(event, key))[:20]
    emit(microseconds_an_update=[[e.key, round(getattr(e, key) / updates, 1)] for e in slowest])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"], help="cpu rehearses")
    parser.add_argument("--out", type=Path, default=Path("results/gpu_check"))
    parser.add_argument("--minutes", type=float, default=8, help="the deadline for everything")
    parser.add_argument("--seconds", type=float, default=1.5, help="the length of each timing")
    parser.add_argument("--presets", nargs="+", default=agents(), choices=agents(), metavar="NAME")
    parser.add_argument(
        "--no-build", dest="build", action="store_false", help="check the installed package"
    )
    parser.add_argument("--stage", choices=["time", "profile"], help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.stage:
        {"time": time_preset, "profile": profile}[args.stage](args)
    elif not check(args):
        sys.exit(1)


if __name__ == "__main__":
    main()
