"""Scores and protocols as plain text."""

import json
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """The first column is set to the left and the others to the right. An empty row is a gap."""
    widths = [max(map(len, column)) for column in zip_longest(*rows, fillvalue="")]
    return "\n".join(
        "   ".join(
            cell.rjust(widths[index]) if index else cell.ljust(widths[0])
            for index, cell in enumerate(row)
        ).rstrip()
        for row in rows
    )


def format_protocol(protocol: Mapping[str, Any]) -> str:
    """The settings that have a value, as they are written after ``--set``."""
    return " ".join(
        f"{key}={value if isinstance(value, str) else json.dumps(value, separators=(',', ':'))}"
        for key, value in protocol.items()
        if value not in (None, {})
    )
