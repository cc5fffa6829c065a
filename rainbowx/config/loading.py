"""Stacking presets and overrides into a checked `Config`."""

import os
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

from pydantic import ValidationError

from rainbowx.config.messages import explain
from rainbowx.config.migrations import migrate
from rainbowx.config.presets import PresetName, layers
from rainbowx.config.run import GymEnv
from rainbowx.config.schema import Config
from rainbowx.envs.atari.games import is_atari_id
from rainbowx.envs.interface import ObservationSpec
from rainbowx.errors import InputError

Settings = dict[str, Any]

DEFAULT_PRESET = "fast"
LARGEST_UNRESIZED_PIXELS = 128
SMALLEST_STRIDED_PIXELS = 36
_SLOTS = ("network.encoder", "returns", "bootstrap", "optimizer", "target", "exploration")


def load_config(*presets: PresetName, overrides: Mapping[str, Any] | None = None) -> Config:
    """Stack `presets` (names or YAML files) from left to right, then `overrides`, and check it all.

    Keys in `overrides` may be dotted, as in ``{"env.game": "pong"}``. Unless a preset is or
    extends a whole agent, they all lie over the default that suits the environment.
    Raises InputError, a ValueError, that names every wrong setting.
    """
    return resolve(presets, (overrides or {}).items())[0]


def resolve(
    presets: Iterable[PresetName], overrides: Iterable[tuple[str, Any]]
) -> tuple[Config, list[str]]:
    """The config, and the names of the presets that it is made of."""
    names = list(presets)
    stack = [(layer.settings, layer.is_agent) for name in names for layer in layers(name)]
    stack += [({key: value}, False) for key, value in overrides]
    stack = [(_normalise(settings), is_agent) for settings, is_agent in stack]

    env = _flatten(stack).get("env")
    spec = _observe(env) if isinstance(env, dict) and "id" in env else None
    if not any(is_agent for _, is_agent in stack):
        default = DEFAULT_PRESET if spec is None else "gym-image" if spec.image else "gym-vector"
        names.insert(0, default)
        stack[:0] = [(_normalise(layer.settings), True) for layer in layers(default)]
    if spec is not None:
        stack = [(_adapt(s, spec) if is_agent else s, is_agent) for s, is_agent in stack]

    config = validate(_flatten(stack))
    if spec is not None and not spec.image and (wrong := list(config.image_settings())):
        raise InputError(
            f"{config.env.name} gives vectors of {spec.frame_shape[0]} numbers, "
            f"but images are needed by: {', '.join(wrong)}."
        )
    return config, [os.fspath(name) for name in names]


def validate(settings: Mapping[str, Any]) -> Config:
    """A config from settings that are already merged. It imports nothing that they name."""
    try:
        config = Config.model_validate(migrate(settings))
    except ValidationError as error:
        raise InputError(explain(error)) from None
    if config.env.name:
        config.env.settings()
    return config


def amend(config: Config, overrides: Iterable[tuple[str, Any]]) -> Config:
    """`config` with some settings changed."""
    changes = (_normalise({key: value}) for key, value in overrides)
    return validate(reduce(_merge, changes, config.model_dump(mode="json")))


def _flatten(stack: list[tuple[Settings, bool]]) -> Settings:
    return reduce(_merge, (settings for settings, _ in stack), {})


def _normalise(settings: Mapping[Any, Any]) -> Settings:
    """Dotted keys nested, bare kinds spelled out, and an Atari id turned into its game."""
    nested: Settings = {}
    for key, value in settings.items():
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        for part in reversed(str(key).split(".")):
            value = {part: value}
        nested = _merge(nested, value)
    env = nested.get("env")
    if isinstance(env, dict):
        if isinstance(env.get("id"), str) and is_atari_id(env["id"]):
            env["game"] = env.pop("id")
        if env.get("game") and "id" in env:
            raise InputError("Give env.game or env.id, not both.")
    return nested


def _merge(below: Any, above: Any, key: str = "") -> Any:
    """`above` laid over `below`. A slot that is given another kind is replaced whole."""
    if isinstance(above, str) and key in _SLOTS:
        above = {"kind": above}
    if not isinstance(above, Mapping):
        return above
    if not isinstance(below, dict):
        below = {}
    if (
        "kwargs" not in key
        and len({str(part["kind"]) for part in (below, above) if "kind" in part}) > 1
    ):
        below = {}
    if key == "env" and ("id" in above or above.get("game")):
        rival = "game" if "id" in above else "id"
        if rival in below:
            # The other kind of environment: only what both kinds have carries over.
            below = {name: below[name] for name in ("count", "workers") if name in below}
    merged = dict(below)
    for name, value in above.items():
        merged[name] = _merge(below.get(name), value, f"{key}.{name}".lstrip("."))
    return merged


def _observe(env: Settings) -> ObservationSpec:
    from rainbowx.envs.pool import probe  # Gymnasium takes a while to import.

    own = {name: env[name] for name in ("id", "kwargs", "grey", "size") if name in env}
    checked = validate({"env": own}).env
    assert isinstance(checked, GymEnv)
    return probe(checked.settings())


def _adapt(agent: Settings, spec: ObservationSpec) -> Settings:
    """A shipped agent without its Atari protocol, and with an input that suits `spec`."""
    env = {name: value for name, value in agent.get("env", {}).items() if name == "count"}
    network = dict(agent.get("network", {}))
    convolves = network.get("encoder", {}).get("kind") != "mlp"
    if spec.image:
        sides = spec.frame_shape[-2:]
        env["history"] = 4
        if max(sides) > LARGEST_UNRESIZED_PIXELS:
            env["size"] = (84, 84)
        elif min(sides) < SMALLEST_STRIDED_PIXELS and convolves:
            network["encoder"] = {"kind": "conv", "layers": [[16, min(3, *sides), 1]]}
        if spec.dtype != "uint8":
            network["input_scale"] = None
    elif convolves:
        network |= {"encoder": {"kind": "mlp"}, "input_scale": None, "centered": False}
    return {**agent, "env": env, "network": network}
