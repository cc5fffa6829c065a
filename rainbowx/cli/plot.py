"""Draw the learning curves of runs, finished or not.

Runs that differ only by seed become one curve, with a band.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from rainbowx.cli.output import FIGURE_SUFFIXES, output_path
from rainbowx.errors import InputError
from rainbowx.extras import require_extra
from rainbowx.report.panels import PANELS

MOST_GAMES_IN_FULL = 4


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folders", nargs="+", metavar="DIR", help="run folders, or folders that hold them")
    add(
        "--out",
        metavar="FILE",
        help="a .png, .pdf or .svg (default: plot.png, in DIR if there is only one)",
    )
    add("--x", choices=("steps", "time"), default="steps", help="the x axis (default: steps)")
    add(
        "--panels",
        nargs="+",
        choices=tuple(PANELS),
        metavar="NAME",
        help=f"any of {', '.join(PANELS)} (default: all, or return for more than "
        f"{MOST_GAMES_IN_FULL} games)",
    )
    add(
        "--points",
        type=int,
        default=100,
        metavar="N",
        help="the most points in a curve; fewer is smoother (default: 100)",
    )
    add("--title", help="the figure's title (default: the game)")


def run(args: Namespace) -> None:
    from rainbowx.report.curves import read_curve
    from rainbowx.report.metrics import read_metrics
    from rainbowx.run.comparison import find_runs, label_groups
    from rainbowx.storage import DamagedFileError

    if args.points < 2:
        raise InputError(f"--points must be 2 or more, not {args.points}.")
    require_extra("plot", "rainbowx plot")
    folders = find_runs(args.folders)
    home = Path(args.folders[0] if len(args.folders) == 1 else "")
    name = str(home / "plot.png") if args.out is None else args.out
    out = output_path(name, FIGURE_SUFFIXES, "--out")
    games = {folder: folder.read_config().env.name for folder in folders}
    few = len(set(games.values())) <= MOST_GAMES_IN_FULL
    panels = list(dict.fromkeys(args.panels or (PANELS if few else ["return"])))
    axis = "seconds" if args.x == "time" else "step"

    from rainbowx.report.plots import RunCurves, plot_runs

    runs = []
    for label, members in label_groups(folders, across_games=True).items():
        for folder in members:
            rows = read_metrics(folder.metrics) if folder.metrics.exists() else []
            try:
                curves = {name: read_curve(rows, PANELS[name], axis) for name in panels}
            except (KeyError, TypeError, ValueError) as error:
                cause = f"a row is not as training writes them ({error!r})"
                raise DamagedFileError(folder.metrics, cause) from None
            if rows:
                runs.append(RunCurves(games[folder], label, curves))
            else:
                print(f"{folder.path} has logged nothing yet.")
    if not runs:
        raise InputError("There is nothing to draw yet.")
    plot_runs(out, runs, panels, args.x == "time", args.points, args.title)
    print(f"Wrote {out}")
