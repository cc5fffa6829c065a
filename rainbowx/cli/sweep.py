"""Train over games, seeds and settings, on this machine or a Dask cluster.

The same command skips the finished runs and continues the others.
"""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING

from rainbowx.cli.options import add_config_options, count, overrides
from rainbowx.envs.atari.games import resolve_game
from rainbowx.errors import InputError
from rainbowx.report.atari_scores import SUITES
from rainbowx.system.extras import require_extra

if TYPE_CHECKING:
    from rainbowx.sweep.plan import Job

_OWN_FLAGS = {"seed": "--seeds", "env.game": "--games", "env.id": "--env"}


def configure(parser: ArgumentParser) -> None:
    def add_list(*names: str, **keywords: object) -> None:
        parser.add_argument(*names, nargs="+", action="extend", default=[], **keywords)  # type: ignore[arg-type]

    add_list("--games", "--game", metavar="GAME", help=f"games, or a set: {', '.join(SUITES)}")
    add_list("--env", metavar="ID", help="Gymnasium ids, or module:function")
    add_list("--seeds", "--seed", type=count(0), metavar="S", help="(default: 0)")
    add_list("--vary", metavar="KEY=A,B", help="values of a setting, or preset=A,B")
    add_list("--ablate", metavar="KEY=VALUE", help="make each change alone, beside a baseline")
    add_config_options(parser, default_threads="1 a run")
    parser.add_argument("--out", required=True, metavar="DIR", help="gets one folder a run")
    place = parser.add_mutually_exclusive_group()
    place.add_argument(
        "--jobs", type=count(1), metavar="N", help="runs at once (default: as many as fit)"
    )
    place.add_argument("--scheduler", metavar="ADDRESS", help="a Dask cluster that shares --out")
    parser.add_argument(
        "--retries", type=count(0), default=3, metavar="N", help="for a broken run (default: 3)"
    )
    parser.add_argument(
        "--drop-replay",
        action="store_true",
        help="delete the checkpoints of finished runs, which then cannot be extended",
    )
    parser.add_argument("--no-disk-check", action="store_true", help="start even if it may not fit")
    parser.add_argument("--dry-run", action="store_true", help="check and list the runs, no more")


def run(args: Namespace) -> int:
    from rainbowx.store.folder import RunFolder
    from rainbowx.sweep import capacity, driver, pools
    from rainbowx.sweep.attempt import LOG_FILE

    if args.scheduler is not None:
        require_extra("cluster", "--scheduler")
    out = RunFolder(args.out)
    if out.config.exists():
        raise InputError(f"{out.path} is a run's folder. Give the sweep another --out.")
    jobs = _plan(args)
    finished = {job.name for job in jobs if job.folder.is_finished(job.config)}
    todo = [job for job in jobs if job.name not in finished]
    if args.dry_run:
        print("\n".join(job.name + " (finished)" * (job.name in finished) for job in jobs))
        return 0
    with out.locked():
        for job in jobs:
            if args.drop_replay and job.name in finished:
                driver.drop_checkpoints(job)
        if not todo:
            print(f"All {len(jobs)} runs in {out.path} are finished.")
            return 0
        with ExitStack() as stack:
            pool: pools.Pool
            if args.scheduler is None:
                fit = capacity.runs_that_fit(todo)
                pool = pools.LocalPool(args.jobs or fit)
            else:
                pool = pools.DaskPool(args.scheduler)
            stack.callback(pool.close)
            at_once = min(pool.at_once, len(todo))
            if not args.no_disk_check:
                capacity.check_disk(todo, out.path, at_once or 1, args.drop_replay)
            stack.pop_all()
        pace = f"{at_once} at a time" if at_once else "waiting for workers"
        print(f"{len(todo)} of {len(jobs)} runs to do in {out.path}, {pace}.", flush=True)
        failures = driver.drive(todo, pool, args.retries, args.drop_replay)
    if failures:
        print(f"{len(failures)} of {len(jobs)} runs failed:", file=sys.stderr)
        for job, failure in failures:
            print(f"  {job.folder.path / LOG_FILE}: {failure.reason}", file=sys.stderr)
        return 1
    print(f"All {len(jobs)} runs are finished. See: rainbowx report {quote(str(out.path))}")
    return 0


def _plan(args: Namespace) -> list["Job"]:
    from rainbowx.sweep.plan import plan_sweep

    names = [name for text in args.games for name in text.split(",") if name.strip()]
    games = [resolve_game(game) for name in names for game in SUITES.get(name.lower(), [name])]
    tasks = [*(("env.game", game) for game in games), *(("env.id", env) for env in args.env)]
    settings = overrides(Namespace(**{**vars(args), "env": None}))
    varied = _varied(args.vary, {key for key, _ in settings})
    jobs = plan_sweep(
        Path(args.out).expanduser().absolute(),
        list(dict.fromkeys(tasks)),
        list(dict.fromkeys(args.seeds)),
        varied,
        args.preset,
        settings,
        [_ablation(text, varied) for text in dict.fromkeys(args.ablate)],
    )
    for job in jobs:
        job.check()
    if args.scheduler is None and any(_is_observed(job) for job in jobs):
        from rainbowx.train.observers import require_extras  # It imports torch.

        for job in jobs:
            require_extras(job.config)
    return jobs


def _is_observed(job: "Job") -> bool:
    log = job.config.log
    return bool(log.tensorboard or log.wandb or log.live or job.config.evaluation.video)


def _varied(assignments: list[str], fixed: set[str]) -> dict[str, list[str]]:
    from rainbowx.sweep.plan import split_values

    varied = {}
    for assignment in assignments:
        key, _, text = (part.strip() for part in assignment.partition("="))
        values = list(dict.fromkeys(split_values(text)))
        if not key or not all(values):
            raise InputError(f"--vary is written key=a,b and not '{assignment}'.")
        if key in _OWN_FLAGS:
            raise InputError(f"Vary {key} with {_OWN_FLAGS[key]}.")
        if key in varied or key in fixed:
            raise InputError(f"{key} is varied, and is also given elsewhere in the command.")
        varied[key] = values
    return varied


def _ablation(assignment: str, varied: Collection[str]) -> tuple[str, str]:
    key, _, text = (part.strip() for part in assignment.partition("="))
    if not key or not text:
        raise InputError(f"--ablate is written key=value and not '{assignment}'.")
    if key in _OWN_FLAGS:
        raise InputError(f"Vary {key} with {_OWN_FLAGS[key]}.")
    if key in varied:
        raise InputError(f"{key} cannot be both varied and ablated.")
    return key, text
