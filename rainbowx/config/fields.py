"""The building blocks of the schema: sections, slots, counts and schedules."""

import os
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import reduce
from math import exp
from numbers import Integral, Real
from operator import or_
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    SerializerFunctionWrapHandler,
    Tag,
    field_validator,
    model_serializer,
    model_validator,
)

from rainbowx.errors import did_you_mean
from rainbowx.system.privacy import hide_secrets, shareable

MAX_DEPTH = 32
MAX_COUNT = 10**15
IMPORT_PATH = r"^[\w.]+:[\w.]+$"
_COUNT = re.compile(r"(\d[\d_]*(?:\.\d+)?(?:e\+?\d{1,2})?)\s*([km]?)", re.IGNORECASE)


def parse_count(value: Any) -> Any:
    """Reads 1e6, 100k, 2.5M, 1_000_000 and 1,000,000."""
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    if not isinstance(value, str):
        return value
    text = value.strip()
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text):
        text = text.replace(",", "")
    if not (match := _COUNT.fullmatch(text)):
        raise ValueError("it should be a count such as 5000, 100k, 1e6 or 1_000_000")
    return Decimal(match[1].replace("_", "")) * {"": 1, "k": 10**3, "m": 10**6}[match[2].lower()]


def read_switch(value: Any) -> Any:
    """People write yes, no, on and off for true and false."""
    words = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}
    return words.get(value.lower(), value) if isinstance(value, str) else value


def _storable(value: Any, depth: int = 0) -> Any:
    """An argument for a user's code, in the types that come back from YAML as they went in."""
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    if isinstance(value, Mapping):
        return {_storable(key): _storable(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_storable(item, depth + 1) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, str | os.PathLike):
        return str.__str__(os.fspath(value))
    raise ValueError(
        f"a run cannot store a {type(value).__name__}. Use numbers, text, lists, tuples and dicts"
    )


def _check_float32(value: float) -> float:
    if value and not 1e-38 <= abs(value) <= 1e38:
        raise ValueError("its size should be from 1e-38 to 1e38, to fit in a float32")
    return value


Argument = Annotated[Any, AfterValidator(lambda value: _storable(value))]
Count = Annotated[int, Field(ge=0, le=MAX_COUNT), BeforeValidator(parse_count)]
PositiveCount = Annotated[int, Field(gt=0, le=MAX_COUNT), BeforeValidator(parse_count)]
Size = Annotated[int, Field(gt=0, le=65_536), BeforeValidator(parse_count)]
Positive = Annotated[float, Field(gt=0), AfterValidator(_check_float32)]
NonNegative = Annotated[float, Field(ge=0), AfterValidator(_check_float32)]
NonPositive = Annotated[float, Field(le=0), AfterValidator(_check_float32)]
UnitInterval = Annotated[float, Field(ge=0, le=1)]
Unit = Literal["steps", "updates"]


class Section(BaseModel):
    """A frozen group of settings that refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _read_none(cls, values: Any) -> Any:
        """People write `none` for what YAML calls null."""
        if not isinstance(values, dict):
            return values
        optional = {
            name
            for name, field in cls.model_fields.items()
            if type(None) in get_args(field.annotation)
        }
        return {
            key: None if key in optional and value in ("none", "None") else value
            for key, value in values.items()
        }

    def model_dump(self, *, mode: str = "python", **options: Any) -> dict[str, Any]:
        """The settings as a dict. JSON is what gets shared, so that mode hides private values."""
        settings = super().model_dump(**options)
        return shareable(settings) if mode == "json" else settings

    def as_given(self) -> dict[str, Any]:
        """The settings to store as YAML, with the arguments for users' code as they were given."""
        return _with_lists(self.model_dump())

    def __repr_args__(self) -> Iterable[tuple[str | None, Any]]:
        return hide_secrets(dict(super().__repr_args__())).items()

    def arguments(self, *without: str) -> dict[str, Any]:
        """The settings as keyword arguments for the part that they describe."""
        return self.model_dump(exclude={"kind", *without})


def _with_lists(value: Any) -> Any:
    """The schema's own tuples are written as plain lists."""
    if isinstance(value, dict) and ":" not in value.get("kind", ""):
        return {k: item if k.endswith("kwargs") else _with_lists(item) for k, item in value.items()}
    return list(map(_with_lists, value)) if isinstance(value, tuple) else value


class Custom(Section):
    """Your own class or function. Every other key is passed to it as a keyword argument."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Argument]
    kind: Annotated[str, Field(pattern=IMPORT_PATH)]
    """Its import path, as `module:name`."""


def kind_of(section: type[Section]) -> str:
    return "module:name" if section is Custom else section.model_fields["kind"].default


class Slot:
    """Annotates a union of sections told apart by `kind`. A bare name is ``{kind: name}``."""

    def __get_pydantic_core_schema__(self, union: Any, handler: Any) -> Any:
        kinds = {kind_of(section): section for section in get_args(union)}

        def expand(value: Any) -> Any:
            value = {"kind": value} if isinstance(value, str) else value
            if isinstance(value, Section):
                return value
            if not isinstance(value, dict) or "kind" not in value:
                raise ValueError(f"it needs a kind, one of {', '.join(kinds)}")
            if tag(value) not in kinds:
                hint = did_you_mean(str(value["kind"]), kinds)
                raise ValueError(f"the kinds are {', '.join(kinds)}.{hint}")
            return value

        def tag(value: Any) -> str:
            kind = str(value["kind"] if isinstance(value, dict) else value.kind)
            return "module:name" if ":" in kind else kind

        tagged = reduce(or_, (Annotated[section, Tag(kind)] for kind, section in kinds.items()))
        return handler(Annotated[tagged, Discriminator(tag), BeforeValidator(expand)])


class Schedule(Section):
    """A value that changes over the run. A plain number is a constant."""

    kind: Literal["constant", "linear", "exponential", "geometric"] = "linear"
    """`exponential` closes all but 1/e of the gap to `end` in each span; `geometric` shrinks by
    `factor` in each span, down to `end`."""
    start: NonNegative
    """The first value."""
    end: NonNegative | None = None
    """The last value."""
    span: PositiveCount | None = None
    """Its length; none is the rest of the run's budget. If the budget grows, the value waits
    until the longer schedule reaches it."""
    unit: Unit = "steps"
    """What `span` counts."""
    factor: Annotated[float, Field(gt=0, lt=1)] | None = None
    """For `geometric`."""
    after_warmup: bool = True
    """Whether steps are counted from the end of the warm-up, or from 0."""

    @model_validator(mode="before")
    @classmethod
    def _read_number(cls, value: Any) -> Any:
        return value if isinstance(value, dict | Schedule) else {"kind": "constant", "start": value}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.kind == "constant") != (self.end is None):
            raise ValueError("a schedule has an `end`, unless its kind is constant")
        if (self.kind == "geometric") != (self.factor is not None):
            raise ValueError("`factor` goes with the kind geometric, which needs it")
        return self

    @model_serializer(mode="wrap")
    def _write_number(self, write: SerializerFunctionWrapHandler) -> Any:
        return self.start if self.end is None else write(self)

    def at(self, spans: float) -> float:
        """The value after this many spans."""
        start, end = self.start, self.end
        if end is None:
            return start
        if self.factor is not None:
            return max(end, start * self.factor**spans)
        if self.kind == "exponential":
            return end + (start - end) * exp(-spans)
        return end if spans >= 1 else start + (end - start) * spans


def constant(value: float) -> Any:
    """The default of a field that holds a schedule."""
    return Field(default=value, validate_default=True)


def at_most_one(name: str) -> Any:
    """A validator for a schedule of probabilities."""

    def check(schedule: Schedule) -> Schedule:
        if max(schedule.start, schedule.end or 0) > 1:
            raise ValueError("it should stay between 0 and 1")
        return schedule

    return field_validator(name)(staticmethod(check))
