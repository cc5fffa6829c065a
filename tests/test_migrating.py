"""All that the table of other projects' flags tells a user to type is accepted."""

import re
from pathlib import Path

import pytest

from rainbowx import load_config
from rainbowx.cli import build_parser
from rainbowx.cli.options import parse_setting

PAGE = (Path(__file__).parents[1] / "docs/migrating.md").read_text("utf-8")
TYPED = re.findall(r"`([^`\n]+)`", PAGE)
SETTINGS = [text for text in TYPED if re.match(r"[\w.]+=", text) and text != "key=value"]


@pytest.mark.parametrize("setting", SETTINGS)
def test_each_setting_exists(setting):
    key, value = parse_setting(setting.replace("=N", "=1"))
    config = load_config("ren", overrides={"steps": "50M", key: value}).model_dump()
    for part in key.split("."):
        assert part in config
        config = config[part]


def test_the_defaults_that_it_quotes_are_those_of_rainbow():
    rows = re.findall(
        r"^\| `--[^|]*\| `([\w.]+=[-\d][^`]*)`", PAGE.partition("## RENAULT")[0], re.M
    )
    quoted = {key: value for key, value in map(parse_setting, rows) if key != "seed"}
    assert len(quoted) > 20
    assert load_config("rainbow", overrides=quoted) == load_config("rainbow")


@pytest.mark.parametrize("command", [text for text in TYPED if text.startswith("rainbowx ")])
def test_each_command_parses(command):
    assert build_parser().parse_args(command.split()[1:]).command == command.split()[1]
