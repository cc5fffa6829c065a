"""Time a part of rainbowx on this machine."""

import json
from argparse import ArgumentParser, Namespace
from importlib import import_module

PARTS = ("tree", "replay", "preprocess", "env", "update", "train")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("part", nargs="?", choices=PARTS, help="(default: all of them)")
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")


def run(args: Namespace) -> None:
    from dataclasses import asdict

    from rainbowx.benchmarks.timing import format_measurements
    from rainbowx.system.machine import describe_machine

    machine, results = describe_machine(), []
    if not args.json:
        print(f"{machine['cpu']}, {machine['cpu_budget']} cores, {machine['platform']}", flush=True)
    for part in [args.part] if args.part else PARTS:
        measurements = import_module(f"rainbowx.benchmarks.{part}").run()
        results += [{"part": part, **asdict(row)} for row in measurements]
        if not args.json:
            print(f"\n{format_measurements(measurements)}", flush=True)
    if args.json:
        print(json.dumps({"machine": machine, "results": results}, indent=2))
