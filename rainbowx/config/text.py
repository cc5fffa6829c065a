"""Settings as YAML 1.2 text."""

import re
from io import StringIO
from math import isfinite
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, SafeConstructor, SafeRepresenter, ScalarNode
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import ConstructorError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from rainbowx.config.fields import MAX_DEPTH
from rainbowx.errors import InputError

MAX_FILE_BYTES = 1 << 20
MAX_VALUES = 100_000
_TAG = "tag:yaml.org,2002:"
_NOT_TEXT_IN_YAML_1_1 = re.compile(r"(?i)y|n|yes|no|on|off|[-+.\d].*")


class _Constructor(SafeConstructor):
    """Keeps dates as text, reads ``!tuple``, and quotes no value in an error."""

    def construct_document(self, node: Node) -> Any:
        # Aliases can make a small text stand for an endless or enormous value.
        nodes = [node]
        for parent in nodes:
            if isinstance(parent, MappingNode):
                nodes += [child for pair in parent.value for child in pair]
            elif not isinstance(parent, ScalarNode):
                nodes += parent.value
            if len(nodes) > MAX_VALUES:
                raise ConstructorError(problem=f"it holds more than {MAX_VALUES:,} values")
        return super().construct_document(node)

    def construct_non_recursive_object(self, node: Node, tag: str | None = None) -> Any:
        try:
            return super().construct_non_recursive_object(node, tag)
        except (LookupError, ValueError):
            problem = f"the value is not a valid {str(node.tag).removeprefix(_TAG)}"
            raise ConstructorError(problem=problem, problem_mark=node.start_mark) from None

    def check_mapping_key(self, node: Node, key_node: Node, mapping: Any, key: Any, _: Any) -> bool:
        if key in mapping:
            problem = f"the key '{key}' is given twice"
            raise ConstructorError(problem=problem, problem_mark=key_node.start_mark)
        return True


class _Representer(SafeRepresenter):
    """Writes text that a YAML 1.1 reader, such as PyYAML, takes to mean the same."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_sequence_in_line(self, data: list | tuple) -> Node:
        tag = "!tuple" if isinstance(data, tuple) else f"{_TAG}seq"
        return self.represent_sequence(tag, data, flow_style=True)

    def represent_text(self, data: str) -> Node:
        quoted = _NOT_TEXT_IN_YAML_1_1.fullmatch(data) or not re.fullmatch(r"[\w./:-]+", data)
        return self.represent_scalar(f"{_TAG}str", data, style='"' if quoted else None)

    def represent_number(self, data: float) -> Node:
        if isfinite(data) and "." not in (text := repr(data)):
            return self.represent_scalar(f"{_TAG}float", text.replace("e", ".0e"))
        return self.represent_float(data)


for _name in ("timestamp", "value", "merge"):
    _Constructor.add_constructor(_TAG + _name, lambda _, node: node.value)
_Constructor.add_constructor(
    "!tuple", lambda self, node: tuple(self.construct_sequence(node, deep=True))
)
_Representer.add_representer(list, _Representer.represent_sequence_in_line)
_Representer.add_representer(tuple, _Representer.represent_sequence_in_line)
_Representer.add_representer(str, _Representer.represent_text)
_Representer.add_representer(float, _Representer.represent_number)


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor, yaml.Representer = _Constructor, _Representer
    yaml.max_depth, yaml.default_flow_style, yaml.width = 2 * MAX_DEPTH, False, MAX_FILE_BYTES
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    return yaml


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return _yaml().load(text)
    except ReaderError as error:
        raise InputError(
            f"{source} is not text in UTF-8: {error.reason}, at position {error.position}."
        ) from None
    except (MaxDepthExceededError, RecursionError):
        raise InputError(f"{source} is nested more than {MAX_DEPTH} deep.") from None
    except MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a secret.
        mark = error.problem_mark
        place = f", at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise InputError(f"{source} is not valid YAML: {error.problem}{place}.") from None
    except (AssertionError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{source} is not valid YAML: {error}.") from None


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
    _yaml().dump(settings, text := StringIO())
    return text.getvalue()
