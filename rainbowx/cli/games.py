"""List the Atari games."""

from argparse import ArgumentParser, Namespace

from rainbowx.envs.atari.games import list_games


def configure(parser: ArgumentParser) -> None:
    """It has no options."""


def run(args: Namespace) -> None:
    print("\n".join(list_games()))
