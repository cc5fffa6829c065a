"""A video of one more episode after each evaluation."""

from contextlib import suppress
from dataclasses import replace

from PIL.Image import Image

from rainbowx.config.schema import Config
from rainbowx.config.seeds import Stream, derive
from rainbowx.evaluate.episodes import Protocol
from rainbowx.evaluate.video_files import recording
from rainbowx.evaluate.videos import natural_fps, show_episode
from rainbowx.store.metrics import Row
from rainbowx.train.callbacks import Callback, TrainerView


class _CutShort(Exception):
    """A signal is waiting, and the checkpoint matters more than the rest of the video."""


class VideoRecorder(Callback[TrainerView]):
    def __init__(self, config: Config) -> None:
        self._fps = natural_fps(config.env.settings(evaluation=True))
        self._protocol = Protocol.of(config)

    def on_evaluation(self, trainer: TrainerView, row: Row) -> None:
        seed = derive(trainer.config.seed, Stream.EVALUATION, trainer.step)
        protocol = self._protocol
        if protocol.horizon is not None:
            protocol = replace(protocol, max_steps=max(protocol.horizon.steps, *row["lengths"]))
        with recording(trainer.folder.video(trainer.step), self._fps) as add, suppress(_CutShort):

            def show(image: Image) -> None:
                add(image)
                if trainer.signalled:
                    raise _CutShort

            show_episode(trainer.loop.policy, protocol, seed, trainer.step, show)
