"""Time a part of rainbowx on this machine."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from importlib import import_module

from rainbowx.cli.options import add_json_option
from rainbowx.cli.output import keeping_stdout_clean
from rainbowx.report.text import format_table

PARTS = ("tree", "replay", "preprocess", "env", "update", "train")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("part", nargs="?", choices=PARTS, help="(default: all of them)")
    add_json_option(parser)


def run(args: Namespace) -> None:
    from rainbowx.system.machine import describe_machine

    machine, results = describe_machine(), []
    if not args.json:
        print(f"{machine['cpu']}, {machine['cpu_budget']} cores, {machine['platform']}", flush=True)
    for part in [args.part] if args.part else PARTS:
        with keeping_stdout_clean():
            measurements = import_module(f"rainbowx.benchmarks.{part}").run()
        results += [{"part": part, **asdict(row)} for row in measurements]
        if not args.json:
            rows = [[row.work, row.case, f"{row.value:,.2f}", row.unit] for row in measurements]
            print(f"\n{format_table(rows, left=(0, 1, 3))}", flush=True)
    if args.json:
        print(json.dumps({"machine": machine, "results": results}, indent=2))
