"""Train an agent, or continue a run.

The same command with the same --out continues by itself.
"""

from argparse import ArgumentParser, Namespace

from rainbowx.cli.options import add_config_options, add_setting, add_trust_option, overrides
from rainbowx.errors import InputError


def configure(parser: ArgumentParser) -> None:
    task = parser.add_mutually_exclusive_group()
    add_setting(task, "--game", "env.game", "an Atari game, as `rainbowx games` lists them", "GAME")
    add_setting(task, "--env", "env.id", "a Gymnasium id, or module:function", "ID")
    add_config_options(parser, default_threads="by the CPU budget")
    add_setting(parser, "--seed", "seed", "the source of all randomness (default: 0)", "S")
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--out", metavar="DIR", help="the run folder (default: a new one in runs/)")
    place.add_argument("--resume", metavar="DIR", help="continue this run with its saved config")
    add_trust_option(parser)


def run(args: Namespace) -> None:
    from rainbowx.config.loading import amend, resolve
    from rainbowx.store.folder import RunFolder, require_trust

    out = args.out if args.resume is None else args.resume
    if args.resume is None:
        config, presets = resolve(args.preset, overrides(args))
    elif args.preset:
        raise InputError("--resume takes the run's saved config, so --preset cannot go with it.")
    else:
        folder = RunFolder(out)
        config, presets = folder.read_config(), [str(folder.config)]
        require_trust(config.named_code(), folder.config, args.trust_code)
        config = amend(config, overrides(args))
    if not config.env.name:
        raise InputError("Say what to train on, as in --game pong or --env CartPole-v1.")
    if out is not None:
        folder = RunFolder(out)
        folder.check(config)
        if folder.is_finished(config):
            step = folder.read_record()["step"]
            print(f"{folder.path} is finished, at step {step:,}. A larger --steps extends it.")
            return

    from rainbowx.train.console import Console
    from rainbowx.train.trainer import Trainer

    with Trainer(config, out, [Console(presets)], args.began) as trainer:
        trainer.run()
    print(f"Finished at step {trainer.step:,}. The run is in {trainer.folder.path}")
