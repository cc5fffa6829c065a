"""A window that shows the first training environment."""

from math import inf
from time import monotonic

from rainbowx.config.schema import Config
from rainbowx.evaluate.pictures import captioned
from rainbowx.evaluate.videos import natural_fps
from rainbowx.evaluate.window import VideoWindow, WindowClosed, require_display
from rainbowx.train.callbacks import Callback, TrainerView

MAX_FPS = 30


class LiveView(Callback[TrainerView]):
    """It never slows training to a natural pace, and closing it does not stop the run."""

    def __init__(self, config: Config) -> None:
        natural_fps(config.env.settings())  # This refuses an environment that cannot render.
        require_display("Train with log.live=false.")
        self._window = VideoWindow(f"rainbowx: {config.env.name}")
        self._due = 0.0

    def on_step(self, trainer: TrainerView) -> None:
        if monotonic() < self._due:
            return
        try:
            self._window.show(captioned(trainer.loop.envs.render(), f"step {trainer.step:,}"))
            self._due = monotonic() + 1 / MAX_FPS
        except WindowClosed:
            self._window.close()
            self._due = inf

    def on_end(self, trainer: TrainerView) -> None:
        self._window.close()
