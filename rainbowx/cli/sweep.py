"""Train over games, seeds and settings, on this machine or a Dask cluster.

The same command skips the finished runs and continues the others.
"""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from functools import partial
from shlex import quote
from typing import TYPE_CHECKING

from rainbowx.cli.options import LIST, add_config_options, add_count, add_switch, count, overrides
from rainbowx.envs.atari.games import resolve_game
from rainbowx.errors import InputError
from rainbowx.report.atari_scores import SUITES
from rainbowx.system.extras import require_extra
from rainbowx.system.paths import user_path

if TYPE_CHECKING:
    from rainbowx.sweep.plan import Job

_AXIS_FLAGS = {"seed": "--seeds", "env.game": "--games", "env.id": "--env"}


def configure(parser: ArgumentParser) -> None:
    add_list = partial(parser.add_argument, **LIST)
    add_list("--games", "--game", metavar="GAME", help=f"games, or a set: {', '.join(SUITES)}")
    add_list("--env", metavar="ID", help="Gymnasium ids, or module:function")
    add_list("--seeds", "--seed", type=count(0), metavar="S", help="(default: 0)")
    add_list("--vary", metavar="KEY=A,B", help="values of a setting, or preset=A,B")
    add_list("--ablate", metavar="KEY=VALUE", help="make each change alone, beside a baseline")
    add_config_options(parser, default_threads="1 for each run")
    parser.add_argument("--out", required=True, metavar="DIR", help="gets a folder for each run")
    place = parser.add_mutually_exclusive_group()
    add_count(place, "--jobs", "runs at once (default: as many as fit)")
    place.add_argument("--scheduler", metavar="ADDRESS", help="a Dask cluster that shares --out")
    add_count(parser, "--retries", "further attempts at a failed run", default=3, least=0)
    add_switch(parser, "--drop-replay", "delete finished runs' checkpoints, which extending needs")
    add_switch(parser, "--no-disk-check", "start even if it may not fit")
    add_switch(parser, "--dry-run", "only check and list the runs")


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
    from rainbowx.train.observers import require_extras

    names = [name for text in args.games for name in text.split(",") if name.strip()]
    games = [resolve_game(game) for name in names for game in SUITES.get(name.lower(), [name])]
    tasks = [*(("env.game", game) for game in games), *(("env.id", env) for env in args.env)]
    settings = overrides(args)
    varied = _varied(args.vary, {key for key, _ in settings})
    jobs = plan_sweep(
        user_path(args.out).absolute(),
        list(dict.fromkeys(tasks)),
        list(dict.fromkeys(args.seeds)),
        varied,
        args.preset,
        settings,
        [_ablation(text, varied) for text in dict.fromkeys(args.ablate)],
    )
    for job in jobs:
        job.check()
        if args.scheduler is None:
            require_extras(job.config)
    return jobs


def _split_axis(assignment: str) -> tuple[str, str]:
    key, _, text = (part.strip() for part in assignment.partition("="))
    if key in _AXIS_FLAGS:
        raise InputError(f"Vary {key} with {_AXIS_FLAGS[key]}.")
    return key, text


def _varied(assignments: list[str], fixed: set[str]) -> dict[str, list[str]]:
    from rainbowx.sweep.plan import split_values

    varied = {}
    for assignment in assignments:
        key, text = _split_axis(assignment)
        values = list(dict.fromkeys(split_values(text)))
        if not key or not all(values):
            raise InputError(f"--vary is written key=a,b and not '{assignment}'.")
        if key in varied or key in fixed:
            raise InputError(f"{key} is varied, and is also given elsewhere in the command.")
        varied[key] = values
    return varied


def _ablation(assignment: str, varied: dict[str, list[str]]) -> tuple[str, str]:
    key, text = _split_axis(assignment)
    if not key or not text:
        raise InputError(f"--ablate is written key=value and not '{assignment}'.")
    if key in varied:
        raise InputError(f"{key} cannot be both varied and ablated.")
    return key, text
