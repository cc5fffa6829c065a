"""Tables and settings as plain text."""

import json
from collections.abc import Container, Mapping, Sequence
from itertools import zip_longest
from typing import Any


def format_table(rows: Sequence[Sequence[str]], left: Container[int] = (0,)) -> str:
    """The columns in `left` are aligned left, and the others right. An empty row is a gap."""
    widths = [max(map(len, column)) for column in zip_longest(*rows, fillvalue="")]
    return "\n".join(
        "   ".join(
            cell.ljust(widths[index]) if index in left else cell.rjust(widths[index])
            for index, cell in enumerate(row)
        ).rstrip()
        for row in rows
    )


def format_setting(key: str, value: Any) -> str:
    """A setting as it is written after ``--set``."""
    return f"{key}={value if isinstance(value, str) else json.dumps(value, separators=(',', ':'))}"


def format_budget(budget: Mapping[str, int | None]) -> str:
    return " or ".join(f"{count:,} {unit}" for unit, count in budget.items() if count)


def format_protocol(protocol: Mapping[str, Any]) -> str:
    """The settings that have a value."""
    return " ".join(format_setting(*item) for item in protocol.items() if item[1] not in (None, {}))
