"""An argument parser that offers the nearest spelling of a wrong command, option or choice."""

import argparse
import re
from collections.abc import Iterator
from typing import Any, NoReturn

from rainbowx.errors import did_you_mean
from rainbowx.system.privacy import hide_secrets


class Parser(argparse.ArgumentParser):
    def __init__(self, **keywords: Any) -> None:
        # With prefixes allowed, a new option could change the meaning of a user's script.
        super().__init__(allow_abbrev=False, **keywords)

    def error(self, message: str) -> NoReturn:
        wrong = re.search(r"(?:invalid choice: '|unrecognized arguments: )([^' =]+)", message)
        hint = did_you_mean(wrong[1], _words(self)) if wrong else ""
        super().error(f"{hide_secrets(message)}.{hint}")


def _words(parser: argparse.ArgumentParser) -> Iterator[str]:
    for action in parser._actions:
        yield from action.option_strings
        yield from map(str, action.choices or ())
        if isinstance(action.choices, dict):
            for command in action.choices.values():
                yield from _words(command)
