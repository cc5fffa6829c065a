"""Writes settings.md from the schema: python docs/settings_page.py"""

import ast
import inspect
import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic_core import to_jsonable_python

from rainbowx.config.fields import Custom, Schedule, Section
from rainbowx.config.messages import sections_in, tag_of
from rainbowx.config.schema import Config

PAGE = Path(__file__).with_name("settings.md")
OPENING = """\
# Settings

This page lists every setting. A default applies only where the preset gives no value, and
`rainbowx presets NAME` prints the values that a preset uses.
[Training](training.md#choosing-settings) says how to change them.

<!-- docs/settings_page.py generates this page from the schema. Edit the docstrings there. -->
"""


def descriptions(section: type[Section]) -> dict[str, str]:
    """The string that follows each field in the source."""
    found = {name: f.description for name, f in section.model_fields.items() if f.description}
    for base in reversed(section.__mro__[: section.__mro__.index(Section)]):
        body = ast.parse(inspect.getsource(base)).body[0].body
        for field, text in pairwise(body):
            if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                found[field.target.id] = " ".join(text.value.value.split())
    return found


def default_of(section: type[Section], name: str) -> str:
    field = section.model_fields[name]
    if field.is_required() or field.default_factory_takes_validated_data:
        return ""
    value: Any = field.get_default(call_default_factory=True)
    if isinstance(value, Section) and not isinstance(value, Schedule):
        return f"`{tag_of(type(value))}`" if tag_of(type(value)) else ""
    if isinstance(value, Schedule):
        value = value.model_dump(exclude_defaults=True)
    return f"`{json.dumps(to_jsonable_python(value))}`".replace('"', "")


def table(title: str, section: type[Section]) -> Iterator[str]:
    yield f"\n{title}\n\n{section.__doc__}"
    texts = descriptions(section)
    names = [name for name in section.model_fields if name in texts]
    if names:
        yield "\n| Key | Default | Meaning |\n|---|---|---|"
    for name in names:
        kind = section.model_fields[name].annotation
        choices = get_args(kind) if get_origin(kind) is Literal else ()
        listed = f" One of {', '.join(f'`{c}`' for c in choices)}." if len(choices) > 1 else ""
        notes = {
            Schedule: " A [schedule](#schedules).",
            Custom: " It may be [your own](#your-own).",
        }
        note = "".join(notes.get(inner, "") for inner in sections_in(kind))
        meaning = f"{texts[name]}{listed}{note}".replace("|", r"\|")
        yield f"| `{name}` | {default_of(section, name)} | {meaning} |"


def tables(section: type[Section], prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        for inner in sections_in(field.annotation):
            if inner not in (Schedule, Custom):
                tag = f": {tag_of(inner)}" if tag_of(inner) else ""
                yield from table(f"{'###' if prefix else '##'} {prefix}{name}{tag}", inner)
                yield from tables(inner, f"{prefix}{name}.")


def page() -> str:
    shared = [*table("## Schedules", Schedule), *table("## Your own", Custom)]
    return OPENING + "\n".join([*table("## Top level", Config), *tables(Config), *shared]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
