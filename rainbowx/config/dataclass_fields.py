"""Turning the dataclasses of `rainbowx.envs.settings` into fields of the schema."""

import dataclasses
import inspect
import re
from functools import partial
from typing import Annotated, Any

from pydantic import Field, WrapValidator, create_model

from rainbowx.config.fields import parse_count
from rainbowx.envs.settings import check_setting


def fields_of(settings: type, **changed: tuple[Any, Any]) -> Any:
    """A base class with the fields, defaults, checks and descriptions of the dataclass `settings`.

    `changed` gives another type and default to the fields that need them in a config.
    """
    documented = re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", inspect.getdoc(settings) or "", re.M)
    descriptions = {name: " ".join(text.split()) for name, text in documented}
    fields: dict[str, Any] = {}
    for setting in dataclasses.fields(settings):
        default = ... if setting.default is dataclasses.MISSING else setting.default
        annotation, default = changed.get(setting.name, (setting.type, default))
        fields[setting.name] = (
            Annotated[annotation, WrapValidator(partial(_validate, setting, default))],
            Field(default, description=descriptions.get(setting.name)),
        )
    return create_model(f"{settings.__name__}Fields", __config__={"defer_build": True}, **fields)


def _validate(setting: dataclasses.Field, default: Any, value: Any, convert: Any) -> Any:
    if value is None and default is None:
        return None
    if isinstance(value, str | bool):  # A config may write a number as 108k, or 0 as false.
        value = convert(parse_count(value) if setting.type in (int, int | None) else value)
    return convert(check_setting(setting, "it", value))
