"""Tabulate the scores of runs, over games and seeds.

A run's score is its last evaluation. Runs are pooled only if they differ in just game and seed.
"""

import logging
from argparse import ArgumentParser, Namespace

from rainbowx.cli.options import count
from rainbowx.cli.output import FIGURE_SUFFIXES, output_path
from rainbowx.system.extras import require_extra


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="DIR", help="runs, or folders that hold runs")
    parser.add_argument(
        "--at", type=count(1), metavar="STEP", help="score runs at this step, finished or not"
    )
    parser.add_argument(
        "--training",
        type=count(1),
        metavar="STEPS",
        help="score the training games of the last so many steps, in place of the evaluation",
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")
    parser.add_argument("--csv", metavar="FILE", help="also write the table as CSV")
    parser.add_argument("--figure", metavar="FILE", help="also draw it, as .png, .pdf or .svg")


def run(args: Namespace) -> None:
    if args.figure:
        require_extra("plot", "--figure")

    from rainbowx.report.comparison import find_runs

    runs = find_runs(args.paths)
    csv = args.csv and output_path(args.csv, [".csv"], "--csv")
    figure = args.figure and output_path(args.figure, FIGURE_SUFFIXES, "--figure")

    from rainbowx.report import scores
    from rainbowx.report.results import collect_results
    from rainbowx.store.files import write_atomically

    methods, notes = collect_results(runs, args.at, args.training)
    if csv:
        write_atomically(csv, scores.as_csv(methods).encode())
    if figure:
        from rainbowx.report.score_figure import draw_scores

        draw_scores(methods, figure)
    if args.json:
        print(scores.as_json(methods, notes))
        for note in notes:
            logging.getLogger("rainbowx").warning("%s", note)
    else:
        print(scores.as_table(methods), *(f"Note: {note}" for note in notes), sep="\n")
