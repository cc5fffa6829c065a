"""The options that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rainbowx.errors import InputError

_FLAG_KEYS = {
    "game": "env.game",
    "env": "env.id",
    "steps": "steps",
    "seed": "seed",
    "envs": "env.count",
    "threads": "threads",
    "device": "device",
}


def add_config_options(parser: ArgumentParser, default_threads: str = "by the CPU budget") -> None:
    """All that shapes a config, but for the environment and the seed."""
    parser.add_argument(
        "--preset",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME_OR_YAML",
        help="presets or YAML files, stacked from left to right (default: fast, for Atari)",
    )
    add_set_option(parser)
    parser.add_argument("--steps", metavar="N", help="the budget in agent steps: 1e6, 100k ...")
    parser.add_argument("--envs", metavar="N", help="environments that step side by side")
    parser.add_argument(
        "--threads", metavar="N", help=f"torch's threads (default: {default_threads})"
    )
    parser.add_argument("--device", help="auto (the default), cpu, cuda or cuda:i")


def add_set_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="change a setting, as in replay.n_step=5; `rainbowx presets fast` shows them all",
    )


def add_trust_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--trust-code",
        action="store_true",
        help="import the environment, encoder or other code that the run or model names",
    )


def count(least: int) -> Callable[[str], int]:
    """The type of an option that takes a whole number, written as in a setting."""

    def parse(text: str) -> int:
        from rainbowx.config.fields import parse_count

        with suppress(ValueError):
            if (number := parse_count(text)) == int(number) and least <= number <= 10**15:
                return int(number)
        raise ArgumentTypeError(f"'{text}' is not a whole number of at least {least}")

    return parse


def number(least: float, most: float) -> Callable[[str], float]:
    """The type of an option that takes a number in a range."""

    def parse(text: str) -> float:
        with suppress(ValueError):
            if least <= float(text) <= most:
                return float(text)
        raise ArgumentTypeError(f"'{text}' is not a number from {least} to {most}")

    return parse


def parse_setting(assignment: str) -> tuple[str, Any]:
    """The key and the value of ``key=value``, where the value is YAML."""
    from rainbowx.config.text import parse_yaml

    key, equals, text = assignment.partition("=")
    if not equals or not key.strip():
        raise InputError(f"A setting is written key=value, not '{assignment}'.")
    return key.strip(), parse_yaml(text, f"The value of {key}")


def overrides(args: Namespace) -> list[tuple[str, Any]]:
    """`--set`, and then the named flags that were given."""
    flags = ((key, getattr(args, flag, None)) for flag, key in _FLAG_KEYS.items())
    return [*map(parse_setting, args.set), *((key, v) for key, v in flags if v is not None)]
