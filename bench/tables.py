"""Prints a benchmark's results as Markdown rows, and writes the same rows as JSON."""

import json
from argparse import ArgumentParser
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rainbowx.system.machine import describe_machine

VERSION = 1


def table_parser(doc: str) -> ArgumentParser:
    parser = ArgumentParser(description=doc.partition("\n")[0])
    parser.add_argument("--json", type=Path, metavar="FILE", help="rewritten after every row")
    return parser


class Table:
    """`columns` maps a row's keys to a title and a format. `facts` go into the JSON only."""

    def __init__(
        self, columns: Mapping[str, tuple[str, str]], path: Path | None, **facts: Any
    ) -> None:
        self._columns, self._path = columns, path
        self.rows: list[dict[str, Any]] = []
        self._record = {"version": VERSION, "machine": describe_machine(), **facts}
        self._write()
        print("|", " | ".join(title for title, _ in columns.values()), "|")
        print("|---" * len(columns) + "|", flush=True)

    def add(self, **row: Any) -> None:
        self.rows.append(row)
        self._write()
        cells = (
            "" if row.get(key) is None else format(row[key], style)
            for key, (_, style) in self._columns.items()
        )
        print("|", " | ".join(cells), "|", flush=True)

    def _write(self) -> None:
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.write_text(json.dumps({**self._record, "rows": self.rows}, indent=1) + "\n")
