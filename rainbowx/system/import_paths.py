"""Users' own code, named as ``module:attribute``."""

import sys
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import Any

from rainbowx.errors import InputError, did_you_mean


def import_user_module(name: str) -> Any:
    """Import a module from the usual path or, failing that, from the working directory."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        return import_module(name)
    except (ImportError, ValueError, TypeError) as error:
        raise InputError(f"Cannot import '{name}': {error}.") from error


def import_object(path: str) -> Any:
    """The object that ``package.module:name`` stands for."""
    module_name, _, name = path.partition(":")
    module = import_user_module(module_name)
    try:
        return attrgetter(name)(module)
    except AttributeError:
        hint = did_you_mean(name, dir(module))
        raise InputError(f"The module '{module_name}' has no '{name}'.{hint}") from None
