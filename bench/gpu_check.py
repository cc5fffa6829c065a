"""Build offline, run the GPU's tests, and time the runs in gpu_cases.py, in under eight minutes.

    python bench/gpu_check.py [--minutes 8] [--stages tests time der pong]

The stages, most important first:
- doctor, tests: whether it works.
- time: the steps per second of each case.
- pong, der: the seconds that the default takes to win Pong, and that 100,000 steps of `der` take.
- profile: the kernels of `rainbow`.
These run only if --stages names them:
- eager, bfloat16, compile, both: each case without graphs, or with those settings.
- tianshou: its Rainbow with the same settings, if it and EnvPool are installed.
- others: every other agent.

Every stage is a process of its own, so a crash or a hang costs only that stage. The reports are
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
from importlib.util import find_spec
from pathlib import Path
from time import monotonic

from gpu_cases import CASES, DER_TARGET_SECONDS, PONG_TARGET_SECONDS, case_config

ROOT = Path(__file__).resolve().parent.parent
PROFILED_PRESET, PROFILED_UPDATES = "rainbow", 20
LIMITS_SECONDS = {
    "build": 180,
    "doctor": 60,
    "tests": 200,
    "time": 45,
    "pong": 120,
    "der": 200,
    "profile": 45,
    "eager": 45,
    "bfloat16": 45,
    "compile": 180,
    "both": 180,
    "tianshou": 60,
    "others": 45,
}
STAGES = list(LIMITS_SECONDS)[1:]
DEFAULT_STAGES = STAGES[: STAGES.index("eager")]
MODES = {
    "eager": {"graphs": False},
    "bfloat16": {"precision": "bfloat16"},
    "compile": {"compile": True},
    "both": {"precision": "bfloat16", "compile": True},
}
COLUMNS = {
    "seconds": "Took, s",
    "counts": "Tests",
    "steps_per_second": "Steps/s",
    "run_seconds": "Run, s",
    "won_at_step": "Won at step",
    "target": "Target",
    "note": "Note",
}
MOST_TEST_PROCESSES = 8
REHEARSAL = ["--envs", "1", "--steps", "40", "--set", "learning.warmup_steps=32"]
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
            found = re.findall(r"^\[gw\d+\] \[.*?\] ([A-Z]+) (tests/.+?) *$", text, re.M)
            outcomes = {test: outcome for outcome, test in found}
            counts = Counter(outcomes.values()).items()
            shown = ", ".join(f"{count} {outcome.lower()}" for outcome, count in counts)
            stage |= {"counts": shown, "outcomes": outcomes}
        self.report["stages"][name] = stage
        (self.out / "report.json").write_text(json.dumps(self.report, indent=1) + "\n")
        (self.out / "report.md").write_text(self.markdown())
        print(table_row(name, stage), flush=True)
        return stage

    def markdown(self) -> str:
        """What `doctor` said of the machine, and a row for each stage."""
        doctor = self.out / "doctor.log"
        machine = f"```text\n{doctor.read_text()}```\n\n" if doctor.exists() else ""
        titles = ["Stage", "Status", *COLUMNS.values()]
        rows = [f"| {' | '.join(titles)} |", "|---" * len(titles) + "|"]
        rows += [table_row(name, stage) for name, stage in self.report["stages"].items()]
        return machine + "\n".join(rows) + "\n"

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


def table_row(name: str, stage: dict) -> str:
    cells = [name, stage["status"], *(stage.get(key) or "" for key in COLUMNS)]
    return f"| {' | '.join(map(str, cells))} |"


def agents() -> list[str]:
    """The cases, and then the other presets that are whole agents."""
    paths = sorted((ROOT / "configs").glob("*.yaml"))
    names = [path.stem for path in paths if "overlay: true" not in path.read_text("utf-8")]
    return [*CASES, *(name for name in names if name not in CASES)]


def commands(kind: str, args: argparse.Namespace, out: Path) -> dict[str, list]:
    """The processes of one kind of stage, by their subjects."""
    if kind == "doctor":
        return {"": ["-m", "rainbowx", "doctor", "--device", args.device]}
    if kind == "tests":
        marks = "not gpu" if args.device == "cpu" else "gpu"
        processes = min(MOST_TEST_PROCESSES, os.cpu_count() or 1)
        options = ["-v", "--tb=short", "-m", f"{marks} and not slow", "-n", processes]
        return {"": ["-m", "pytest", *options, "tests/device"]}
    this_script = [Path(__file__).resolve(), "--device", args.device, "--seconds", args.seconds]
    this_script += ["--out", out, "--stage", kind]
    if kind in ("der", "pong", "profile"):
        return {"": this_script}
    names = [name for name in args.presets if (name in CASES) != (kind == "others")]
    if kind == "tianshou":
        names = [name for name in names if CASES[name].preset == "rainbow"]
    return {name: [*this_script, "--presets", name] for name in names}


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
        for kind in args.stages:
            for subject, arguments in commands(kind, args, out).items():
                stages.run(kind, arguments, subject)
    print(f"\n{stages.markdown()}\nThis is report.md in {out}, beside the logs and the trace.")
    return all(stage["status"] == "passed" for stage in stages.report["stages"].values())


def emit(**result: object) -> None:
    print(f"\n{RESULT}{json.dumps(result)}", flush=True)


def time_preset(args: argparse.Namespace) -> None:
    from rainbowx.benchmarks.train import learning_loop, loop_speed

    name = args.presets[0]
    config = case_config(name, {"device": args.device, **MODES.get(args.stage, {})})
    with learning_loop(config) as loop:
        loop_speed(loop, args.seconds / 4)
        emit(steps_per_second=round(loop_speed(loop, args.seconds)), note=loop.learner.describe())
    if name in CASES and args.stage == "time":
        emit(target=CASES[name].target)


def time_tianshou(args: argparse.Namespace) -> None:
    if missing := [name for name in ("tianshou", "envpool") if find_spec(name) is None]:
        emit(note=f"not installed: {', '.join(missing)}")
        return
    import torch
    from peer_tianshou import Tianshou

    from rainbowx.benchmarks.timing import seconds_per_call

    torch.backends.cudnn.benchmark = True
    config = case_config(args.presets[0], {"replay.capacity": 100_000})
    seconds = seconds_per_call(Tianshou(config, args.device).advance, args.seconds)
    emit(steps_per_second=round(config.env.count / seconds))


def train_options(device: str) -> list[str]:
    return ["--device", device, *(REHEARSAL if device == "cpu" else [])]


def time_der(args: argparse.Namespace) -> None:
    """From the command's start to its end, with next to no evaluation."""
    command = [sys.executable, "-m", "rainbowx", "train", "--preset", "der", "--game", "pong"]
    command += ["--set", "evaluation.period=null", "evaluation.max_steps=1"]
    command += ["evaluation.episodes=1", "--out", "der-run"]
    began = monotonic()
    subprocess.run([*command, *train_options(args.device)], check=True)
    emit(run_seconds=round(monotonic() - began, 1), target=DER_TARGET_SECONDS)


def time_pong(args: argparse.Namespace) -> None:
    from learn_pong import time_to_win

    seconds, step = time_to_win(0, Path("pong-run"), train_options(args.device))
    emit(run_seconds=round(seconds, 1), won_at_step=step, target=PONG_TARGET_SECONDS)
    if step is None and args.device != "cpu":
        sys.exit("The run ended before it had won.")


def profile(args: argparse.Namespace) -> None:
    import torch

    from rainbowx.benchmarks.train import learning_loop
    from rainbowx.system.machine import describe_machine

    on_gpu = args.device != "cpu"
    gpu = torch.cuda.get_device_name(args.device) if on_gpu else None
    emit(machine={**describe_machine(), "gpu": gpu}, preset=PROFILED_PRESET)
    with learning_loop(case_config(PROFILED_PRESET, {"device": args.device})) as loop:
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
    parser.add_argument("--seconds", type=float, default=2, help="the length of each timing")
    parser.add_argument(
        "--stages", nargs="+", default=DEFAULT_STAGES, choices=STAGES, metavar="NAME"
    )
    parser.add_argument("--presets", nargs="+", default=agents(), choices=agents(), metavar="NAME")
    parser.add_argument(
        "--no-build", dest="build", action="store_false", help="check the installed package"
    )
    parser.add_argument("--stage", choices=STAGES, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.stage:
        special = {
            "der": time_der,
            "pong": time_pong,
            "tianshou": time_tianshou,
            "profile": profile,
        }
        special.get(args.stage, time_preset)(args)
    elif not check(args):
        sys.exit(1)


if __name__ == "__main__":
    main()
