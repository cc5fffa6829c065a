"""The callbacks that a config asks for.

`recorder` writes a video after each evaluation, `dashboards` passes rows and videos on, and `live`
shows a training environment. They only read the run, so they cannot change what it learns. Each
needs an extra, and is imported only when it is wanted.
"""

from typing import TYPE_CHECKING

from rainbowx.config.schema import Config
from rainbowx.system.extras import require_extra

if TYPE_CHECKING:  # It imports torch, which a sweep does not need for `require_extras`.
    from rainbowx.train.callbacks import Callback


def require_extras(config: Config) -> None:
    """Raise InputError, with the install command, if an observer needs a missing extra."""
    for wanted, extra, setting in (
        (config.evaluation.video, "video", "evaluation.video"),
        (config.log.live, "video", "log.live"),
        (config.log.tensorboard, "tensorboard", "log.tensorboard"),
        (config.log.wandb, "wandb", "log.wandb"),
    ):
        if wanted:
            require_extra(extra, setting)


def build_observers(config: Config) -> list["Callback"]:
    """Raises InputError if an extra or a display is missing, or the environment cannot render."""
    require_extras(config)
    observers: list[Callback] = []
    if config.evaluation.video:
        from rainbowx.train.observers.recorder import VideoRecorder

        observers.append(VideoRecorder(config))
    # The dashboards send the recorder's videos, so they come after it.
    if config.log.tensorboard or config.log.wandb:
        from rainbowx.train.observers.dashboards import DashboardLogger

        observers.append(DashboardLogger())
    if config.log.live:
        from rainbowx.train.observers.live import LiveView

        observers.append(LiveView(config))
    return observers
