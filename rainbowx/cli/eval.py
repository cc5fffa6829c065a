"""Score a model, or a random policy, on whole episodes.

It uses the run's protocol, but episodes are not cut off unless --max-steps says so.
"""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rainbowx.cli import options
from rainbowx.cli.options import add_count, add_setting, add_switch, count, overrides
from rainbowx.cli.output import keeping_stdout_clean
from rainbowx.errors import InputError
from rainbowx.report.text import format_protocol, format_table
from rainbowx.system.digits import describe_truncation, format_score

if TYPE_CHECKING:
    from rainbowx.config.schema import Config


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", metavar="DIR_OR_MODEL", help="a run or a model file")
    add_switch(parser, "--best", "the run's best model, not its latest")
    player = parser.add_mutually_exclusive_group()
    add_switch(player, "--members", "also each ensemble member alone")
    add_switch(player, "--random", "a random policy, not the model")
    amount = parser.add_mutually_exclusive_group()
    add_setting(
        amount, "--episodes", "evaluation.episodes", "episodes per seed (default: the run's)"
    )
    add_count(amount, "--steps", "start episodes until a seed has played N steps, and finish them")
    parser.add_argument(
        "--seeds", "--seed", nargs="+", type=count(0), default=[0], metavar="S", help="(default: 0)"
    )
    task = parser.add_mutually_exclusive_group()
    add_setting(task, "--game", "env.game", "an Atari game, in place of the run's", "GAME")
    add_setting(task, "--env", "env.id", "a Gymnasium environment, in place of the run's", "ID")
    add_setting(parser, "--epsilon", "evaluation.epsilon", "the chance of a random action", "P")
    add_setting(parser, "--max-steps", "evaluation.max_steps", "cut each episode off after N steps")
    options.add_override_options(parser, default_threads="1")
    options.add_json_option(parser)
    options.add_trust_option(parser)


def run(args: Namespace) -> None:
    with keeping_stdout_clean():
        result = _evaluate(args)
    print(json.dumps(result) if args.json else _format(result))


def _evaluate(args: Namespace) -> dict[str, Any]:
    from rainbowx.config.schema import Config

    if args.path is None:
        if not args.random or args.best or not overrides(args):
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
    return score(None if args.random else model, config, seeds, args.steps, args.members)


def _model_path(args: Namespace) -> Path:
    """It also checks the options against a run's config, before the slow import of torch."""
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

    changes = overrides(args)
    for key, _ in changes:
        if key.partition(".")[0] not in ("env", "evaluation", "device", "threads"):
            raise InputError(f"{key} is not part of the protocol: set env.* or evaluation.* here.")
    # Neither the machine that trained the model nor its limit on evaluation time applies here.
    fresh = {"device": "auto", "threads": None, "env.workers": None, "evaluation.max_steps": None}
    return amend(config, [*fresh.items(), *changes])


def _format(result: dict[str, Any]) -> str:
    members = [(f"member {index}", each) for index, each in enumerate(result.get("members", ()))]
    name = "random" if result["model"] is None else "mean policy" if members else "model"
    seeds = [(f"  seed {each['seed']}", each) for each in result["seeds"]]
    normalised = result["human_normalised"] is not None
    rows = [["", "episodes", "mean", "std", "min", "max", *["human-normalised"] * normalised]]
    for title, scores in [*members, (name, result), *seeds * (len(seeds) > 1)]:
        row = [title, f"{len(scores['returns']):,}"]
        row += [format_score(scores[key], 2) for key in ("mean", "std", "min", "max")]
        rows.append([*row, f"{scores['human_normalised']:.3f}"] if normalised else row)
    lines = [format_table(rows), "", f"Protocol: {format_protocol(result['protocol'])}"]
    if result["truncated_at"]:
        lines.append(f"Episodes: {describe_truncation(result['truncated_at'])}")
    if result["model"] is not None:
        lines.append(f"Model: {result['model']}, at step {result['step']:,}")
    return "\n".join(lines)
