"""Reading settings that an older version of rainbowx wrote."""

from collections.abc import Mapping
from typing import Any

from rainbowx.config.schema import Config
from rainbowx.envs.atari.games import is_atari_id
from rainbowx.errors import InputError

VERSION: int = Config.model_fields["version"].default


def migrate(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings in the current format. Settings that name no version are taken to be in it.

    A setting that the older format lacked takes the value that gives the old behaviour.
    """
    migrated = dict(settings)
    version = migrated.get("version")
    if isinstance(version, int) and version > VERSION:
        raise InputError(
            f"The config is of version {version}, and this rainbowx reads up to version {VERSION}. "
            "Upgrade rainbowx."
        )
    if version == 1:
        migrated = {"kernels": True, **migrated, "version": 2}
        env = migrated.get("env")
        if isinstance(env, Mapping) and "id" in env and not is_atari_id(str(env["id"])):
            migrated["env"] = {"layout": "version-1", **env}
    return migrated
