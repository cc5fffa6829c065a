"""The callbacks that a config asks for: dashboards, videos and the live window."""

from rainbowx.config.schema import Config
from rainbowx.run.callbacks import Callback


def build_observers(config: Config) -> list[Callback]:
    """Raises InputError, with the install command, if one of them needs a missing extra."""
    return []
