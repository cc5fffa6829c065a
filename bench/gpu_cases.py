"""The runs that are timed on a GPU, with their targets on an H100."""

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from rainbowx.config.schema import Config


class Case(NamedTuple):
    preset: str
    settings: dict[str, Any]
    target: int | None = None
    """Steps per second."""


WIDE = {"env.count": 128, "learning.batch_size": 512, "learning.steps_per_update": 64}
CASES = {
    "rainbow": Case("rainbow", {}, 8_000),
    "rainbow-128": Case("rainbow", WIDE, 28_000),
    "btr": Case("btr", {}, 5_000),
    "fast": Case("fast", {}),
    "der": Case("der", {}),
}
DER_TARGET_SECONDS, PONG_TARGET_SECONDS = 75, 20


def case_config(name: str, settings: dict[str, Any]) -> "Config":
    """One of `CASES` or any preset, on Pong or CartPole."""
    from rainbowx import load_config

    preset, case_settings = CASES[name][:2] if name in CASES else (name, {})
    task = {"env.id": "CartPole-v1"} if name == "gym-vector" else {"env.game": "pong"}
    return load_config(preset, overrides={**task, **case_settings, **settings})
