"""From presets and overrides to a checked `Config`."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from rainbowx.config.merging import AtariId, Settings, merge, normalise
from rainbowx.config.messages import explain
from rainbowx.config.migrations import migrate
from rainbowx.config.presets import Layer, PresetName, flatten, layers, stack_presets
from rainbowx.config.schema import Config
from rainbowx.envs.atari.games import id_protocol
from rainbowx.errors import InputError
from rainbowx.system.privacy import require_unhidden

if TYPE_CHECKING:  # It imports NumPy, which the answer to a typo should not wait for.
    from rainbowx.envs.interface import ObservationSpec

DEFAULT_PRESET = "fast"
ATARI_LIKE_SIDES = range(36, 129)
"""The sides of the images that the shipped agents' convolutions suit."""
MIN_STACKED_SIDE = 16
MAX_MAP_CELLS = 256


def load_config(*presets: PresetName, overrides: Mapping[str, Any] | None = None) -> Config:
    """Stack presets and overrides, and check the result.

    Args:
        *presets: Names of shipped presets, or paths of YAML files. They apply from left to right,
            and a later agent replaces an earlier one. If none is an agent or extends one, they
            change the default agent for the environment.
        overrides: Settings that apply last. Keys may be dotted, as in ``{"env.game": "pong"}``.

    Raises:
        InputError: A ValueError that names every wrong setting.
    """
    return resolve(presets, (overrides or {}).items())[0]


def resolve(
    presets: Iterable[PresetName], overrides: Iterable[tuple[str, Any]]
) -> tuple[Config, list[str]]:
    """The config, and the names of the presets that it is made of."""
    names = list(presets)
    stack = stack_presets(names) + [Layer(change) for change in _changes(overrides)]

    env = flatten(stack).get("env")
    spec = _probe(env) if isinstance(env, dict) and "id" in env else None
    if not any(layer.is_agent for layer in stack):
        default = DEFAULT_PRESET if spec is None else "gym-image" if spec.image else "gym-vector"
        names.insert(0, default)
        stack = layers(default) + stack
    if spec is not None:
        stack = [_adapt(layer.settings, spec) if layer.is_agent else layer for layer in stack]

    if protocol := _id_protocol(flatten(stack)):
        # It overrides a shipped agent's, and gives way to what the user has set.
        stack = [
            Layer(merge([layer.settings, protocol])) if layer.is_agent else layer for layer in stack
        ]

    config = validate(flatten(stack))
    require_unhidden(config.model_dump())
    if spec is not None and not spec.image and (wrong := list(config.image_settings())):
        raise InputError(
            f"{config.env.name} gives vectors of {spec.frame_shape[0]} numbers, "
            f"but images are needed by: {', '.join(wrong)}. env.layout can read a Box as an image."
        )
    return config, [os.fspath(name) for name in names]


def validate(settings: Mapping[str, Any]) -> Config:
    """A config from settings that are already merged. It imports nothing that they name."""
    try:
        config = Config.model_validate(migrate(settings))
    except ValidationError as error:
        raise InputError(explain(error)) from None
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        raise InputError(f"A setting holds {character!a}, which is not a character.") from None
    if config.env.name:
        config.env.settings()  # This checks the environment's settings against each other.
    return config


def amend(config: Config, overrides: Iterable[tuple[str, Any]]) -> Config:
    """`config` with some settings changed."""
    changes = _changes(overrides)
    return validate(merge([config.as_given(), _id_protocol(merge(changes)), *changes]))


def _changes(overrides: Iterable[tuple[str, Any]]) -> list[Settings]:
    """Naming another kind of environment drops the old one's settings, so that is done first."""
    given = list(overrides)
    names = [(key, value) for key, value in given if key in ("env.game", "env.id")]
    return [normalise({key: value}) for key, value in names[-1:] + given]


def _id_protocol(settings: Settings) -> Settings:
    game = env.get("game") if isinstance(env := settings.get("env"), dict) else None
    return {"env": {"game": game, **id_protocol(game)}} if isinstance(game, AtariId) else {}


def _probe(env: Settings) -> "ObservationSpec":
    from rainbowx.envs.pool import probe  # NumPy and Gymnasium take a while to import.

    decisive = {
        name: env[name] for name in ("id", "kwargs", "grey", "size", "layout") if name in env
    }
    return probe(validate({"env": decisive}).env.settings())


def _adapt(agent: Settings, spec: "ObservationSpec") -> Layer:
    """Fit a shipped agent to a Gymnasium environment: drop its Atari protocol, change its input."""
    env = {name: value for name, value in agent.get("env", {}).items() if name == "count"}
    network = dict(agent.get("network", {}))
    convolves = network.get("encoder", {}).get("kind") != "mlp"
    if spec.image:
        sides, is_pixels = spec.frame_shape[-2:], spec.bounds == (0, 255) and spec.dtype == "uint8"
        is_stack = spec.reader is not None and len(getattr(spec.reader.space, "shape", ())) == 4
        # A picture does not show motion. A small grid is usually the whole state.
        if not is_stack and (is_pixels or min(sides) >= MIN_STACKED_SIDE):
            env["history"] = 4
        pools = network.get("encoder", {}).get("kind") == "impala"
        is_large = max(sides) >= ATARI_LIKE_SIDES.stop and not pools
        if convolves and (is_large or min(sides) < ATARI_LIKE_SIDES.start):
            network["encoder"] = {"kind": "conv", "layers": _convolutions(sides)}
        if spec.bounds is None:
            network |= {"centered": True, "ranged": True}
        if network.get("ranged"):
            network["input_scale"] = 1.0  # The measured range already sets the scale.
        elif not is_pixels:
            network["input_scale"] = None
    elif convolves:
        network |= {"encoder": {"kind": "mlp"}, "input_scale": None, "centered": False}
    adapted = {**agent, "env": env, "network": network}
    # A paper's support was chosen for Atari's clipped rewards.
    if returns := agent.get("returns"):
        adapted["returns"] = {k: v for k, v in returns.items() if k not in ("v_min", "v_max")}
    adapted["learning"] = {**agent.get("learning", {}), "normalize": True}
    return Layer(adapted, is_agent=True)


def _convolutions(sides: tuple[int, ...]) -> list[list[int]]:
    """Layers for an image of this size, with strides until the dense layer after them is small."""
    small = min(sides) < ATARI_LIKE_SIDES.start
    layers = [[16, min(3, *sides), 1]] if small else [[32, 8, 4], [32, 4, 2], [64, 3, 2]]
    while True:
        height, width = sides
        for _, size, stride in layers:
            height, width = ((side - size) // stride + 1 for side in (height, width))
        if height * width <= MAX_MAP_CELLS or min(height, width) < 3:
            return layers
        layers.append([32 if small else 64, 3, 2])
