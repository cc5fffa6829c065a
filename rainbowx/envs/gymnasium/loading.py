"""From an id, ``module:Id`` or ``module:function`` to a way of making the environment."""

import inspect
from collections.abc import Callable
from functools import partial

import gymnasium
from gymnasium.envs.registration import find_highest_version, parse_env_id
from gymnasium.wrappers import TimeLimit

from rainbowx.envs.atari.games import game_of
from rainbowx.envs.settings import GymSettings
from rainbowx.errors import InputError, did_you_mean
from rainbowx.system.import_paths import import_object, import_user_module

Maker = Callable[[], gymnasium.Env]


def find_maker(settings: GymSettings, render: bool) -> Maker:
    """A function that makes the environment, even in a process where nothing has registered it."""
    module_name, _, name = settings.id.rpartition(":")
    attributes = dir(import_user_module(module_name)) if module_name else []
    mode = {"render_mode": "rgb_array"} if render else {}

    if name.partition(".")[0] in attributes:
        function = import_object(settings.id)
        if not callable(function):
            raise InputError(f"'{settings.id}' is not a function that makes an environment.")
        try:
            inspect.signature(function).bind_partial(**mode)
        except (TypeError, ValueError):
            mode = {}
        return partial(_call, function, {**settings.kwargs, **mode}, settings.max_steps)

    spec = gymnasium.registry.get(name) or gymnasium.registry.get(_newest(name))
    if spec is None:
        hint = did_you_mean(name, [*attributes, *gymnasium.registry])
        if not module_name and (game := game_of(name)):
            hint = f" Name your own as module:{name}, or the Atari game with --game {game}."
        raise InputError(f"Unknown environment '{settings.id}'.{hint}")
    options = {"disable_env_checker": True, **settings.kwargs, **mode}
    if settings.max_steps is not None:
        options["max_episode_steps"] = settings.max_steps
    return partial(_make, module_name, spec, options)


def _newest(name: str) -> str:
    """The latest version of an id that was given without one."""
    try:
        namespace, bare_name, version = parse_env_id(name)
    except gymnasium.error.Error:
        return name
    return name if version is not None else f"{name}-v{find_highest_version(namespace, bare_name)}"


def _make(
    module_name: str, spec: gymnasium.envs.registration.EnvSpec, options: dict
) -> gymnasium.Env:
    if module_name:
        import_user_module(module_name)
    return gymnasium.make(spec, **options)


def _call(function: Callable, kwargs: dict, max_steps: int | None) -> gymnasium.Env:
    env = function(**kwargs)
    if not isinstance(env, gymnasium.Env):
        raise TypeError(f"it gave {type(env).__name__}, not a gymnasium.Env")
    return env if max_steps is None else TimeLimit(env, max_steps)
