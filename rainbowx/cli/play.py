"""Watch an agent play, in a window or as an MP4 or GIF file.

Several models, or a run's snapshots, make one captioned film.
"""

import os
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

from rainbowx.cli.options import add_trust_option, count, number
from rainbowx.cli.output import output_path
from rainbowx.errors import InputError
from rainbowx.system.extras import require_extra

CLIPS, CLIP_STEPS = 5, 480


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", metavar="DIR_OR_MODEL", help="a run, its snapshots/, or model files")
    add("--video", metavar="FILE", help="write this .mp4 or .gif, in place of opening a window")
    add("--snapshots", action="store_true", help="play the run's snapshots, from first to last")
    add(
        "--clips",
        type=count(1),
        default=CLIPS,
        metavar="N",
        help=f"the most snapshots (default: {CLIPS})",
    )
    add(
        "--episodes",
        type=count(1),
        default=1,
        metavar="N",
        help="games for each model (default: 1)",
    )
    add(
        "--max-steps",
        type=count(1),
        metavar="N",
        help=f"cut games off here (default: as in evaluation; at most {CLIP_STEPS} in a film)",
    )
    add(
        "--epsilon",
        type=number(0, 1),
        metavar="P",
        help="the chance of a random action (default: as in evaluation)",
    )
    add("--seed", type=count(0), default=0, metavar="S", help="chooses the games (default: 0)")
    add(
        "--fps",
        type=number(0.1, 1000),
        metavar="N",
        help="steps a second (default: the game's natural pace)",
    )
    add_trust_option(parser)


def run(args: Namespace) -> None:
    paths = _find_models(args)
    require_extra("video", "rainbowx play")
    out = None if args.video is None else output_path(args.video, (".mp4", ".gif"), "--video")

    from rainbowx.report.window import Window, WindowClosed, require_display

    if out is None:
        require_display("Write a file with --video FILE.mp4.")
    else:  # Gymnasium draws with pygame, which would look for a screen and complain.
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")

    from rainbowx.config.seeds import Stream, derive
    from rainbowx.device.backends import find_device, torch_settings
    from rainbowx.evaluate.episodes import Protocol
    from rainbowx.evaluate.videos import film_game, natural_pace
    from rainbowx.report.video import Show, recording
    from rainbowx.store.folder import require_trust
    from rainbowx.store.models import read_model

    # Every file is checked before the first game, and only one's weights are held at a time.
    configs = [read_model(path).config for path in paths]
    name = configs[0].env.name
    for path, config in zip(paths, configs, strict=True):
        require_trust(config.named_code(), path, args.trust_code)
        if config.env.name != name:
            raise InputError(f"A film shows one game: {path} plays {config.env.name}, not {name}.")
    pace = natural_pace(Protocol.of(configs[0]).env)
    pace = args.fps or pace

    with ExitStack() as stack, suppress(WindowClosed):
        # One observation at a time gains nothing from threads, which stall on a busy machine.
        stack.enter_context(torch_settings(1, find_device("cpu"), False))
        show: Show
        if out is None:
            show = stack.enter_context(closing(Window(f"rainbowx: {name}", pace))).show
        else:
            show = stack.enter_context(recording(out, pace))
        for path in paths:
            model = read_model(path)
            policy, protocol = model.policy(trust_code=args.trust_code), Protocol.of(model.config)
            limits = [protocol.max_steps, CLIP_STEPS if len(paths) > 1 else None]
            limit = args.max_steps or min(filter(None, limits), default=None)
            epsilon = protocol.epsilon if args.epsilon is None else args.epsilon
            protocol = replace(protocol, max_steps=limit, epsilon=epsilon)
            for game in range(args.episodes):
                seed = derive(args.seed, Stream.EVALUATION, game)
                scores = film_game(policy, protocol, seed, model.step, show)
                score, length = scores.returns[0], scores.lengths[0]
                print(f"after {model.step:,} steps: score {score:,g} in {length:,} steps")
    if out is not None:
        print(f"Wrote {out}")


def _find_models(args: Namespace) -> list[Path]:
    from rainbowx.store.snapshots import find_model, find_snapshots, is_snapshot_folder

    paths = []
    for name in args.models:
        numbered = args.snapshots or is_snapshot_folder(name)
        paths += find_snapshots(name, args.clips) if numbered else [find_model(name)]
    return paths
