"""Tabulate the scores of runs, over games and seeds.

A run's score is its last evaluation. Runs are pooled only if they differ in just game and seed.
"""

import logging
from argparse import ArgumentParser, Namespace

from rainbowx.cli.options import add_count, add_json_option
from rainbowx.cli.output import FIGURE_SUFFIXES, output_path
from rainbowx.system.extras import require_extra


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="DIR", help="runs, or folders that hold runs")
    add_count(parser, "--at", "score runs at step N, finished or not")
    text = "score the training episodes of the last N steps, in place of the evaluation"
    add_count(parser, "--training", text)
    add_json_option(parser)
    parser.add_argument("--csv", metavar="FILE", help="also write the table as CSV")
    parser.add_argument("--figure", metavar="FILE", help="also draw it, as .png, .pdf or .svg")


def run(args: Namespace) -> None:
    if args.figure:
        require_extra("plot", "--figure")

    from rainbowx.report.comparison import find_runs

    runs = find_runs(args.paths)
    csv = args.csv and output_path(args.csv, [".csv"], "--csv")
    figure = args.figure and output_path(args.figure, FIGURE_SUFFIXES, "--figure")

    from rainbowx.report import tables
    from rainbowx.report.results import collect_results
    from rainbowx.store.files import write_atomically

    methods, notes = collect_results(runs, args.at, args.training)
    if csv:
        write_atomically(csv, tables.as_csv(methods).encode())
    if figure:
        from rainbowx.report.score_figure import draw_scores

        draw_scores(methods, figure)
    if args.json:
        print(tables.as_json(methods, notes))
        for note in notes:
            logging.getLogger("rainbowx").warning("%s", note)
    else:
        print(tables.as_table(methods), *(f"Note: {note}" for note in notes), sep="\n")
