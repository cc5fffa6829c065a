"""Sending every row to TensorBoard, W&B or both, with each evaluation's video and frames."""

from contextlib import ExitStack, closing
from copy import deepcopy

import numpy as np
import torch
from PIL.Image import Image

from rainbowx.evaluate.pictures import contact_sheet
from rainbowx.report.dashboards import Media, TensorBoard, WeightsAndBiases
from rainbowx.store.metrics import Row, read_metrics
from rainbowx.system.generators import forked_generators
from rainbowx.train.callbacks import Callback, TrainerView

Dashboard = TensorBoard | WeightsAndBiases

SAMPLE_FRAMES = 5
TENSORBOARD_VIDEO_SECONDS = 20
"""TensorBoard plays only GIFs, and keeps them in memory."""


class DashboardLogger(Callback[TrainerView]):
    def on_start(self, trainer: TrainerView) -> None:
        log, folder = trainer.config.log, trainer.folder.path
        settings = trainer.config.model_dump(mode="json")
        rows = read_metrics(trainer.folder.metrics)
        self._row_count, self._episode_step = len(rows), 0
        self._dashboards: list[Dashboard] = []
        with ExitStack() as stack:
            if log.tensorboard:
                last_step = trainer.step and trainer.step + trainer.config.env.count - 1
                events = TensorBoard(folder / "tensorboard", settings, len(rows), last_step)
                self._dashboards.append(stack.enter_context(closing(events)))
            if log.wandb:
                run = WeightsAndBiases(folder, settings, len(rows), log.wandb)
                self._dashboards.append(stack.enter_context(closing(run)))
            for dashboard in self._dashboards:
                for index in range(dashboard.next_row, len(rows)):
                    self._send_to(dashboard, index, rows[index], Media())
            self._stack = stack.pop_all()

    def on_episode(self, trainer: TrainerView, row: Row) -> None:
        self._send(row, Media())

    def on_train(self, trainer: TrainerView, row: Row) -> None:
        self._send(row, Media())

    def on_evaluation(self, trainer: TrainerView, row: Row) -> None:
        config, media = trainer.config, Media()
        if config.evaluation.video:
            from rainbowx.evaluate.video_files import opening_as_gif  # It needs the video extra.

            media.video = trainer.folder.video(trainer.step)
            if config.log.tensorboard:
                media.gif = opening_as_gif(media.video, TENSORBOARD_VIDEO_SECONDS)
        if config.log.sample_frames:
            media.frames = _sample_frames(trainer)
        self._send(row, media)

    def on_end(self, trainer: TrainerView) -> None:
        self._stack.close()

    def _send(self, row: Row, media: Media) -> None:
        for dashboard in self._dashboards:
            self._send_to(dashboard, self._row_count, row, media)
        self._row_count += 1

    def _send_to(self, dashboard: Dashboard, index: int, row: Row, media: Media) -> None:
        if isinstance(dashboard, TensorBoard) and row["kind"] == "episode":
            # It shows one value a step, so episodes that end together take the following steps.
            self._episode_step = max(row["step"], self._episode_step + 1)
            row = row | {"step": self._episode_step}
        dashboard.send(index, row, media)


def _sample_frames(trainer: TrainerView) -> Image:
    """The newest frames of the training environments, above the same frames augmented."""
    envs, device = trainer.loop.envs, trainer.loop.policy.device
    before = envs.obs[np.arange(SAMPLE_FRAMES) % envs.count]
    rows = {"as the agent sees them": before[:, -1]}
    # A user's augmentation may keep state or use the global generator, and training needs both.
    if augmentations := deepcopy(trainer.loop.learner.objective.augmentations):
        generator = torch.Generator(device).manual_seed(trainer.step)
        obs = torch.tensor(before, device=device)
        devices = [device] if obs.is_cuda else []
        with torch.random.fork_rng(devices), forked_generators(trainer.step), torch.no_grad():
            for augmentation in augmentations:
                obs = augmentation(obs, generator)
        rows["after augmentation"] = obs[:, -1].cpu().numpy()
    return contact_sheet(rows)
