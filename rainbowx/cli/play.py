"""Watch an agent play, in a window or as an MP4 or GIF file.

Several models, or a run's snapshots, make one captioned video.
"""

import os
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

from rainbowx.cli.options import add_count, add_switch, add_trust_option, number
from rainbowx.cli.output import output_path
from rainbowx.errors import InputError
from rainbowx.system.extras import require_extra

CLIP_STEPS = 480


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", metavar="DIR_OR_MODEL", help="a run, its snapshots/, or model files")
    add("--video", metavar="FILE", help="write this .mp4 or .gif, in place of opening a window")
    add_switch(parser, "--snapshots", "play the run's snapshots, from first to last")
    add_count(parser, "--clips", "the most snapshots to play", default=5)
    add_count(parser, "--episodes", "episodes for each model", default=1)
    default = f"as in evaluation; at most {CLIP_STEPS} with several models"
    add_count(parser, "--max-steps", f"cut each episode off after N steps (default: {default})")
    text = "the chance of a random action (default: as in evaluation)"
    add("--epsilon", type=number(0, 1), metavar="P", help=text)
    add_count(parser, "--seed", "chooses the episodes", default=0, least=0)
    text = "steps per second (default: the environment's natural pace)"
    add("--fps", type=number(0.1, 1000), metavar="N", help=text)
    add_trust_option(parser)


def run(args: Namespace) -> None:
    paths = _find_models(args)
    require_extra("video", "rainbowx play")
    out = None if args.video is None else output_path(args.video, (".mp4", ".gif"), "--video")

    from rainbowx.evaluate.window import VideoWindow, WindowClosed, require_display

    if out is None:
        require_display("Write a file with --video FILE.mp4.")
    else:  # Gymnasium draws with pygame, which would look for a screen and complain.
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")

    from rainbowx.config.seeds import Stream, derive
    from rainbowx.device.backends import find_device, torch_settings
    from rainbowx.evaluate.episodes import Protocol
    from rainbowx.evaluate.video_files import Show, recording
    from rainbowx.evaluate.videos import natural_fps, show_episode
    from rainbowx.store.folder import require_trust
    from rainbowx.store.models import read_model

    # Every file is checked before the first episode, and only one's weights are held at a time.
    configs = [read_model(path).config for path in paths]
    name = configs[0].env.name
    for path, config in zip(paths, configs, strict=True):
        require_trust(config.named_code(), path, args.trust_code)
        if config.env.name != name:
            raise InputError(f"A video shows one game: {path} plays {config.env.name}, not {name}.")
    natural = natural_fps(configs[0].env.settings(evaluation=True))  # It checks for a picture.
    fps = args.fps or natural

    with ExitStack() as stack, suppress(WindowClosed):
        # One observation at a time gains nothing from threads, which stall on a busy machine.
        stack.enter_context(torch_settings(1, find_device("cpu"), False))
        show: Show
        if out is None:
            show = stack.enter_context(closing(VideoWindow(f"rainbowx: {name}", fps))).show
        else:
            show = stack.enter_context(recording(out, fps))
        for path in paths:
            model = read_model(path)
            policy, protocol = model.policy(trust_code=args.trust_code), Protocol.of(model.config)
            limits = [protocol.max_steps, CLIP_STEPS if len(paths) > 1 else None]
            limit = args.max_steps or min(filter(None, limits), default=None)
            epsilon = protocol.epsilon if args.epsilon is None else args.epsilon
            protocol = replace(protocol, max_steps=limit, epsilon=epsilon)
            for episode in range(args.episodes):
                seed = derive(args.seed, Stream.EVALUATION, episode)
                scores = show_episode(policy, protocol, seed, model.step, show, episode)
                score, length = scores.returns[0], scores.lengths[0]
                cut = ", cut short" if scores.truncated_at else ""
                print(f"after {model.step:,} steps: score {score:,g} in {length:,} steps{cut}")
    if out is not None:
        print(f"Wrote {out}")


def _find_models(args: Namespace) -> list[Path]:
    from rainbowx.store.snapshots import find_model, find_snapshots, is_snapshot_folder

    paths = []
    for name in args.models:
        numbered = args.snapshots or is_snapshot_folder(name)
        paths += find_snapshots(name, args.clips) if numbered else [find_model(name)]
    return paths
