"""Draw the learning curves of runs, finished or not.

Runs that differ only by seed become one curve, with a band.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from rainbowx.cli.options import add_count
from rainbowx.cli.output import FIGURE_SUFFIXES, output_path
from rainbowx.errors import InputError
from rainbowx.report.panels import AUXILIARY, PANELS, choose_panels
from rainbowx.system.extras import require_extra

MAX_GAMES_IN_FULL = 4


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folders", nargs="+", metavar="DIR", help="run folders, or folders that hold them")
    text = "a .png, .pdf or .svg (default: plot.png, in DIR if there is only one)"
    add("--out", metavar="FILE", help=text)
    add("--x", choices=("steps", "time"), default="steps", help="the x axis (default: steps)")
    add(
        "--panels",
        nargs="+",
        metavar="NAME",
        help=f"any of {', '.join(PANELS)} (the default, or return for more than "
        f"{MAX_GAMES_IN_FULL} games), {AUXILIARY}, or a key of the train rows",
    )
    text = "the most points in a curve; fewer is smoother"
    add_count(parser, "--points", text, default=100, least=2)
    add("--title", help="the figure's title (default: the game)")


def run(args: Namespace) -> None:
    from rainbowx.report.comparison import find_runs, label_groups

    require_extra("plot", "rainbowx plot")
    folders = find_runs(args.folders)
    home = Path(args.folders[0] if len(args.folders) == 1 else "")
    name = str(home / "plot.png") if args.out is None else args.out
    out = output_path(name, FIGURE_SUFFIXES, "--out")
    games = {folder: folder.read_config().env.name for folder in folders}
    few = len(set(games.values())) <= MAX_GAMES_IN_FULL
    names = args.panels or (list(PANELS) if few else ["return"])
    axis = "seconds" if args.x == "time" else "step"

    from rainbowx.report.curves import read_curves
    from rainbowx.report.plots import RunCurves, plot_runs

    runs = []
    for label, members in label_groups(folders).items():
        for folder in members:
            if curves := read_curves(folder.metrics, axis):
                runs.append(RunCurves(games[folder], label, curves))
            else:
                print(f"{folder.path} has logged nothing yet.")
    if not runs:
        raise InputError("There is nothing to draw yet.")
    panels = choose_panels(names, dict.fromkeys(name for run in runs for name in run.curves))
    plot_runs(out, runs, panels, args.x == "time", args.points, args.title)
    print(f"Wrote {out}")
