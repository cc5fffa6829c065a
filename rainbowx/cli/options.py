"""The options that several commands share."""

import re
from argparse import ArgumentTypeError, Namespace
from argparse import _ActionsContainer as ParserOrGroup
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rainbowx.errors import InputError

LIST: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
"""The keywords of an option that takes several values, and may be given again for more."""
DEVICE_HELP = "auto (the default), cpu, cuda or cuda:i"
_SETTING_PREFIX = "setting:"


def add_setting(parser: ParserOrGroup, flag: str, key: str, text: str, metavar: str = "N") -> None:
    """Add a flag that is short for ``--set key=...``."""
    parser.add_argument(flag, dest=_SETTING_PREFIX + key, metavar=metavar, help=text)


def add_count(
    parser: ParserOrGroup, flag: str, text: str, default: int | None = None, least: int = 1
) -> None:
    """Add an option that takes a whole number. Its help ends with the default, if it has one."""
    text += "" if default is None else f" (default: {default})"
    parser.add_argument(flag, type=count(least), default=default, metavar="N", help=text)


def add_switch(parser: ParserOrGroup, flag: str, text: str) -> None:
    parser.add_argument(flag, action="store_true", help=text)


def add_json_option(parser: ParserOrGroup) -> None:
    add_switch(parser, "--json", "print JSON in place of a table")


def add_trust_option(parser: ParserOrGroup) -> None:
    text = "import the environment, encoder or other code that the run or model names"
    add_switch(parser, "--trust-code", text)


def add_config_options(parser: ParserOrGroup, default_threads: str) -> None:
    """The options that shape a run's config, except for its environment and its seed."""
    text = "presets or YAML files, stacked from left to right (default: fast, for Atari)"
    parser.add_argument("--preset", metavar="NAME_OR_YAML", help=text, **LIST)
    add_setting(parser, "--steps", "steps", "the budget in agent steps: 1e6, 100k ...")
    add_setting(parser, "--envs", "env.count", "environments that step side by side")
    add_override_options(parser, default_threads)


def add_override_options(parser: ParserOrGroup, default_threads: str) -> None:
    """The options that apply to evaluation as well as to training."""
    text = "change a setting, as in replay.n_step=5; `rainbowx presets fast` shows them all"
    parser.add_argument("--set", metavar="KEY=VALUE", help=text, **LIST)
    add_setting(parser, "--threads", "threads", f"torch's threads (default: {default_threads})")
    add_setting(parser, "--device", "device", DEVICE_HELP, "DEVICE")


def count(least: int) -> Callable[[str], int]:
    """The type of an option that takes a whole number, written as in a setting."""

    def parse(text: str) -> int:
        from rainbowx.config.fields import MAX_COUNT, parse_count

        with suppress(ValueError):
            if (number := parse_count(text)) == int(number) and least <= number <= MAX_COUNT:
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
        start = re.split(r"(?<=[: ])", key)[0]  # The rest may be a secret.
        raise InputError(f"A setting is written key=value, not '{start}'.")
    return key.strip(), parse_yaml(text, f"The value of {key}")


def overrides(args: Namespace) -> list[tuple[str, Any]]:
    """The settings of `--set`, and then those of the flags that were given."""
    flags = [
        (name.removeprefix(_SETTING_PREFIX), value)
        for name, value in vars(args).items()
        if name.startswith(_SETTING_PREFIX) and value is not None
    ]
    return [*map(parse_setting, args.set), *flags]
