"""Settings as YAML text."""

import re
from pathlib import Path
from typing import Any

import yaml
from yaml.reader import ReaderError

from rainbowx.errors import InputError

MAX_FILE_BYTES = 1 << 20
MAX_VALUES = 100_000
_EXPONENT = re.compile(r"^[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$")
_LEADING_ZERO = re.compile(r"[-+]?0\d+")


class _Loader(yaml.SafeLoader):
    """Reads 1e-4 as a float and 010 as ten, keeps dates as text, and refuses a repeated key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key '{key.value}' is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_integer(self, node: yaml.ScalarNode) -> int:
        decimal = _LEADING_ZERO.fullmatch(node.value)
        return int(node.value) if decimal else self.construct_yaml_int(node)


class _Dumper(yaml.SafeDumper):
    def represent_list(self, data: Any) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=True)


for _class in (_Loader, _Dumper):
    _class.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, list("-+.0123456789"))
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_integer)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
_Dumper.add_representer(list, _Dumper.represent_list)


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        value = yaml.load(text, _Loader)
    except ReaderError as error:
        raise InputError(
            f"{source} is not text in UTF-8: {error.reason}, at position {error.position}."
        ) from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{source} is not valid YAML: {error}") from None
    # Aliases can make a small text stand for an endless or enormous value.
    values = [value]
    for item in values:
        values += item.values() if isinstance(item, dict) else item if type(item) is list else ()
        if len(values) > MAX_VALUES:
            raise InputError(f"{source} holds more than {MAX_VALUES:,} values.")
    return value


def read_yaml(path: Path) -> dict[str, Any]:
    """The settings in a file."""
    try:
        with path.open("rb") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(text) > MAX_FILE_BYTES:
        raise InputError(
            f"{path} is larger than the {MAX_FILE_BYTES:,} bytes that settings may be."
        )
    settings = parse_yaml(text, str(path))
    if not isinstance(settings, dict):
        raise InputError(f"{path} should hold settings, as lines of 'key: value'.")
    return settings


def format_yaml(settings: dict[str, Any]) -> str:
    return yaml.dump(settings, Dumper=_Dumper, sort_keys=False, width=100, allow_unicode=True)
