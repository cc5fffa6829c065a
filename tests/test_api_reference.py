"""Every argument of everything in the API reference is described in a docstring."""

import ast
import dataclasses
import inspect
import re
import textwrap
from itertools import pairwise
from pathlib import Path
from pkgutil import resolve_name

import pytest

import rainbowx

SOURCES = sorted((Path(__file__).parents[1] / "docs/api").glob("*.rst"))
DIRECTIVES = re.findall(
    r"^\.\. auto(?:module|class|function):: (\S+)(?:\n +:members: (.*))?",
    "\n".join(source.read_text("utf-8") for source in SOURCES),
    re.M,
)


def documented_objects(path, members):
    """The classes and functions that autodoc shows for one directive."""
    target = resolve_name(path)
    if not inspect.ismodule(target):
        return [target]
    names = re.findall(r"\w+", members) or getattr(target, "__all__", None)
    if names is None:
        names = [
            name
            for name, value in vars(target).items()
            if not name.startswith("_") and getattr(value, "__module__", None) == path
        ]
    objects = [getattr(target, name) for name in names]
    return [value for value in objects if inspect.isclass(value) or inspect.isfunction(value)]


def described_names(docstring, section):
    """The names that have an entry in a Google-style section. One entry may list several."""
    body = re.search(rf"^{section}:\n((?: .*\n?|\n)*)", inspect.cleandoc(docstring or ""), re.M)
    entries = re.findall(r"^    (\S[^:(]*)(?:\(.*?\))?:\s+\S", body[1] if body else "", re.M)
    return set(re.findall(r"\w+", " ".join(entries)))


def fields_with_docstrings(cls):
    body = ast.parse(textwrap.dedent(inspect.getsource(cls))).body[0].body
    return {
        field.target.id
        for field, following in pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(following, ast.Expr)
    }


def undescribed_arguments(function, class_docstring=None):
    described = described_names(function.__doc__, "Args") | described_names(class_docstring, "Args")
    described |= {"self", "cls"}
    names = inspect.signature(function).parameters
    return [name for name in names if name not in described and not name.startswith("_")]


def undescribed_constructor_arguments(cls):
    if dataclasses.is_dataclass(cls) or hasattr(cls, "_fields"):
        described = described_names(cls.__doc__, "Args") | described_names(
            cls.__doc__, "Attributes"
        )
        described |= fields_with_docstrings(cls)
        return [name for name in inspect.signature(cls).parameters if name not in described]
    constructor = vars(cls).get("__init__")
    # A constructor may also come from the C++, or be a placeholder that Protocol puts there.
    if getattr(constructor, "__module__", None) != cls.__module__:
        return []
    return undescribed_arguments(constructor, cls.__doc__)


def public_methods(cls):
    """Leaves out an override that has no docstring, since its base class describes it."""
    for name in vars(cls):
        method = getattr(cls, name, None)
        is_public = not name.startswith("_") or name == "__call__"
        if is_public and inspect.isfunction(getattr(method, "__func__", method)):
            overrides = any(name in vars(base) for base in cls.__mro__[1:])
            if method.__doc__ or not overrides:
                yield method


def gaps(documented):
    """A line such as "Replay.add: obs, action" for each callable with undescribed arguments."""
    if inspect.isclass(documented):
        missing = {documented: undescribed_constructor_arguments(documented)}
        missing |= {method: undescribed_arguments(method) for method in public_methods(documented)}
    else:
        missing = {documented: undescribed_arguments(documented)}
    return [f"{item.__qualname__}: {', '.join(names)}" for item, names in missing.items() if names]


@pytest.mark.parametrize(("path", "members"), DIRECTIVES, ids=[path for path, _ in DIRECTIVES])
def test_every_argument_is_described(path, members):
    objects = documented_objects(path, members)
    assert objects
    lines = [line for documented in objects for line in gaps(documented)]
    lines += [f"{item.__qualname__} has no docstring" for item in objects if not item.__doc__]
    assert not lines, "\n".join([f"These are not described in {path}:", *lines])


def test_the_reference_has_every_top_level_name():
    shown = [item for directive in DIRECTIVES for item in documented_objects(*directive)]
    assert [name for name in rainbowx.__all__ if getattr(rainbowx, name) not in shown] == []


def test_the_check_finds_what_is_missing():
    @dataclasses.dataclass
    class Example:
        """An example.

        Attributes:
            first, second: Described together.
        """

        first: int
        second: int
        third: int
        """Described in place."""
        fourth: int

        def method(self, size, *rest, seed, empty):
            """Mentions seed, but outside the section.

            Args:
                size: The entry goes on, and its next line looks like an entry for
                    seed: but is not one.
                *rest: Described.
                empty:
            """

    assert [line.partition("<locals>.")[2] for line in gaps(Example)] == [
        "Example: fourth",
        "Example.method: seed, empty",
    ]
