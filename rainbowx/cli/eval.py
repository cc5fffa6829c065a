"""Score a model, or a random policy, on whole games.

The protocol is the run's own, but games are not cut off unless --max-steps says so.
"""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rainbowx.cli.options import add_set_option, add_trust_option, count, overrides
from rainbowx.errors import InputError

if TYPE_CHECKING:
    from rainbowx.config.schema import Config

_FLAG_KEYS = {
    "episodes": "evaluation.episodes",
    "epsilon": "evaluation.epsilon",
    "max_steps": "evaluation.max_steps",
}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", metavar="DIR_OR_MODEL", help="a run or a model file")
    parser.add_argument("--best", action="store_true", help="the run's best model, not its latest")
    player = parser.add_mutually_exclusive_group()
    player.add_argument("--members", action="store_true", help="also each ensemble member alone")
    player.add_argument("--random", action="store_true", help="a random policy, not the model")
    amount = parser.add_mutually_exclusive_group()
    amount.add_argument("--episodes", metavar="N", help="games a seed (default: the run's)")
    amount.add_argument(
        "--steps",
        dest="budget",
        type=count(1),
        metavar="N",
        help="start games until a seed has played this many steps, and finish them",
    )
    parser.add_argument(
        "--seeds", "--seed", nargs="+", type=count(0), default=[0], metavar="S", help="(default: 0)"
    )
    task = parser.add_mutually_exclusive_group()
    task.add_argument("--game", help="an Atari game, in place of the run's")
    task.add_argument("--env", metavar="ID", help="a Gymnasium environment, in place of the run's")
    parser.add_argument("--epsilon", metavar="P", help="the chance of a random action")
    parser.add_argument("--max-steps", metavar="N", help="cut each game off after this many steps")
    add_set_option(parser)
    parser.add_argument("--threads", metavar="N", help="torch's threads (default: 1)")
    parser.add_argument("--device", help="auto (the default), cpu, cuda or cuda:i")
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")
    add_trust_option(parser)


def run(args: Namespace) -> None:
    from contextlib import redirect_stdout
    from sys import stderr

    # What a user's environment prints must not land in the JSON.
    with redirect_stdout(stderr):
        result = _evaluate(args)
    print(json.dumps(result) if args.json else _format(result))


def _evaluate(args: Namespace) -> dict[str, Any]:
    from rainbowx.config.schema import Config

    if args.path is None:
        if not args.random or args.best or not (args.game or args.env or args.set):
            raise InputError("Give a run or a model, or else --random with --game or --env.")
        model, config = None, _amended(Config(), args)
        if not config.env.name:
            raise InputError("Say what to play, as in --game pong or --env CartPole-v1.")
    else:
        path = _model_path(args)
        from rainbowx.store.folder import require_trust
        from rainbowx.store.models import read_model

        model = read_model(path)
        require_trust(model.config.named_code(), path, args.trust_code)
        config = _amended(model.config, args)

    from rainbowx.evaluate.scoring import score

    seeds = list(dict.fromkeys(args.seeds))
    return score(None if args.random else model, config, seeds, args.budget, args.members)


def _model_path(args: Namespace) -> Path:
    """Also refuses what a run's config shows to be wrong, which spares the wait for torch."""
    from rainbowx.store.folder import RunFolder, require_trust
    from rainbowx.store.snapshots import find_model

    folder = RunFolder(args.path)
    if args.best and folder.path.is_file():
        raise InputError(f"--best picks a model of a run folder, but {folder.path} is a file.")
    path = find_model(folder.best if args.best else folder.path)
    if folder.config.is_file():
        config = folder.read_config()
        require_trust(config.named_code(), folder.config, args.trust_code)
        _amended(config, args)
    return path


def _amended(config: "Config", args: Namespace) -> "Config":
    from rainbowx.config.loading import amend

    flags = ((key, getattr(args, flag)) for flag, key in _FLAG_KEYS.items())
    changes = [*overrides(args), *((key, value) for key, value in flags if value is not None)]
    for key, _ in changes:
        if key.partition(".")[0] not in ("env", "evaluation", "device", "threads"):
            raise InputError(f"{key} is not part of the protocol: set env.* or evaluation.* here.")
    # Neither the machine that trained the model nor its limit on evaluation time applies here.
    fresh = {"device": "auto", "threads": None, "env.workers": None, "evaluation.max_steps": None}
    return amend(config, [*fresh.items(), *changes])


def _format(result: dict[str, Any]) -> str:
    from rainbowx.report.tables import format_protocol, format_table

    members = [(f"member {index}", own) for index, own in enumerate(result.get("members", ()))]
    name = "random" if result["model"] is None else "mean policy" if members else "model"
    seeds = [(f"  seed {own['seed']}", own) for own in result["seeds"]]
    normalised = result["human_normalised"] is not None
    rows = [["", "games", "mean", "std", "min", "max", *["human-normalised"] * normalised]]
    for title, own in [*members, (name, result), *seeds * (len(seeds) > 1)]:
        row = [title, f"{len(own['returns']):,}"]
        row += [f"{own[key]:,.2f}" for key in ("mean", "std", "min", "max")]
        rows.append([*row, f"{own['human_normalised']:.3f}"] if normalised else row)
    lines = [format_table(rows), "", f"Protocol: {format_protocol(result['protocol'])}"]
    if result["model"] is not None:
        lines.append(f"Model: {result['model']}, at step {result['step']:,}")
    return "\n".join(lines)
