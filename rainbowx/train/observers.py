"""The callbacks that a config asks for: dashboards, videos and the live window.

They only read the run, and draw on generators of their own. Extras are imported when needed.
"""

from contextlib import ExitStack, closing, suppress
from copy import deepcopy
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

import numpy as np
import torch

from rainbowx.config.schema import Config
from rainbowx.config.seeds import Stream, derive
from rainbowx.config.text import format_yaml
from rainbowx.evaluate.episodes import Protocol
from rainbowx.store.files import writing
from rainbowx.store.metrics import Row, read_metrics
from rainbowx.system.extras import require_extra
from rainbowx.train.callbacks import Callback

if TYPE_CHECKING:
    from PIL.Image import Image

    from rainbowx.report.dashboards import Dashboard
    from rainbowx.train.trainer import Trainer

SAMPLE_FRAMES = 5
LIVE_PICTURES_PER_SECOND = 30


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


def build_observers(config: Config) -> list[Callback]:
    """Raises InputError if one of them lacks an extra, a display or an environment that draws."""
    require_extras(config)
    observers: list[Callback] = []
    # Dashboards pass videos on, so they come after the recorder.
    if config.evaluation.video:
        observers.append(VideoRecorder(config))
    if config.log.tensorboard or config.log.wandb:
        observers.append(Dashboards())
    if config.log.live:
        observers.append(LiveView(config))
    return observers


def video_path(trainer: "Trainer") -> Path:
    return trainer.folder.path / "videos" / f"step-{trainer.step:010}.mp4"


class _CutShort(Exception):
    """A signal is waiting, and the checkpoint matters more than the rest of a video."""


class VideoRecorder(Callback):
    """Films one more game after each evaluation."""

    def __init__(self, config: Config) -> None:
        from rainbowx.evaluate.videos import natural_pace

        self._protocol = Protocol.of(config)
        self._pace = natural_pace(self._protocol.env)

    def on_evaluation(self, trainer: "Trainer", row: Row) -> None:
        from rainbowx.evaluate.videos import film_game
        from rainbowx.report.video import recording

        path = video_path(trainer)
        with writing(path):
            path.parent.mkdir(exist_ok=True)
        seed = derive(trainer.config.seed, Stream.EVALUATION, trainer.step)
        with recording(path, self._pace) as add, suppress(_CutShort):

            def show(image: "Image") -> None:
                add(image)
                if trainer.signalled:
                    raise _CutShort

            film_game(trainer.loop.policy, self._protocol, seed, trainer.step, show)


class Dashboards(Callback):
    """Sends every row to TensorBoard, W&B or both, with each evaluation's video and frames."""

    def on_start(self, trainer: "Trainer") -> None:
        from rainbowx.report.dashboards import Media, TensorBoard, WeightsAndBiases

        log, folder = trainer.config.log, trainer.folder.path
        settings = trainer.config.model_dump(mode="json")
        rows = read_metrics(trainer.folder.metrics)
        self._rows = len(rows)
        self._boards: list[Dashboard] = []
        with ExitStack() as stack:
            if log.tensorboard:
                text = format_yaml(settings)
                events = TensorBoard(folder / "tensorboard", text, trainer.step, len(rows))
                self._boards.append(stack.enter_context(closing(events)))
            if log.wandb:
                run = WeightsAndBiases(folder, settings, len(rows), **log.wandb.model_dump())
                self._boards.append(stack.enter_context(closing(run)))
            for board in self._boards:
                for index in range(board.next_row, len(rows)):
                    board.send(index, rows[index], Media())
            self._stack = stack.pop_all()

    def on_episode(self, trainer: "Trainer", row: Row) -> None:
        self._send(row)

    def on_train(self, trainer: "Trainer", row: Row) -> None:
        self._send(row)

    def on_evaluation(self, trainer: "Trainer", row: Row) -> None:
        video = video_path(trainer) if trainer.config.evaluation.video else None
        self._send(row, video, sample_frames(trainer) if trainer.config.log.sample_frames else None)

    def on_end(self, trainer: "Trainer") -> None:
        self._stack.close()

    def _send(self, row: Row, video: Path | None = None, frames: "Image | None" = None) -> None:
        from rainbowx.report.dashboards import Media

        for board in self._boards:
            board.send(self._rows, row, Media(video, frames))
        self._rows += 1


def sample_frames(trainer: "Trainer") -> "Image":
    """The newest frames of the training environments, above the same frames augmented."""
    from rainbowx.report.pictures import contact_sheet

    envs = trainer.loop.envs
    before = envs.obs[np.arange(SAMPLE_FRAMES) % envs.count]
    rows = {"as the agent sees them": before[:, -1]}
    # A user's augmentation may keep state, or draw on the global generator.
    if augmentations := deepcopy(trainer.loop.learner.objective.augmentations):
        generator = torch.Generator(trainer.device).manual_seed(trainer.step)
        obs = torch.tensor(before, device=trainer.device)
        with torch.random.fork_rng([trainer.device] if obs.is_cuda else []), torch.no_grad():
            for augmentation in augmentations:
                obs = augmentation(obs, generator)
        rows["after augmentation"] = obs[:, -1].cpu().numpy()
    return contact_sheet(rows)


class LiveView(Callback):
    """Shows the first environment, at the pace of training. Closing the window ends only that."""

    def __init__(self, config: Config) -> None:
        from rainbowx.evaluate.videos import natural_pace
        from rainbowx.report.window import Window, require_display

        natural_pace(config.env.settings())
        require_display("Train with log.live=false.")
        self._window = Window(f"rainbowx: {config.env.name}")
        self._due = 0.0

    def on_step(self, trainer: "Trainer") -> None:
        if monotonic() < self._due:
            return
        from rainbowx.report.pictures import captioned
        from rainbowx.report.window import WindowClosed

        try:
            self._window.show(captioned(trainer.loop.envs.render(), f"step {trainer.step:,}"))
            self._due = monotonic() + 1 / LIVE_PICTURES_PER_SECOND
        except WindowClosed:
            self._window.close()
            self._due = float("inf")

    def on_end(self, trainer: "Trainer") -> None:
        self._window.close()
