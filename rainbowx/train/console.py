"""What ``rainbowx train`` prints."""

from collections.abc import Sequence
from textwrap import shorten

from rainbowx.config.run import AtariEnv
from rainbowx.config.schema import Config
from rainbowx.report.text import format_budget
from rainbowx.store.metrics import Row, read_metrics
from rainbowx.system.digits import describe_truncation, format_score
from rainbowx.train.callbacks import Callback
from rainbowx.train.progress import ProgressDisplay
from rainbowx.train.trainer import Trainer


class Console(Callback):
    """An opening summary, then progress and evaluations."""

    def __init__(self, presets: Sequence[str]) -> None:
        self._presets = presets

    def on_start(self, trainer: Trainer) -> None:
        config, network, cpu = trainer.config, trainer.loop.policy.network, trainer.cpu
        parameters = sum(parameter.numel() for parameter in network.parameters())
        members = f"{network.members} members, " if network.members > 1 else ""
        self._update = trainer.loop.learner.describe()
        budgets = {"steps": config.steps, "updates": config.updates}
        resumed = f", resumed at step {trainer.resumed_from:,}" if trainer.resumed_from else ""
        lines = {
            "preset": " + ".join(self._presets),
            "protocol": describe_protocol(config),
            "spaces": shorten(str(trainer.loop.spec), 400),
            "network": f"{members}{config.network.encoder.kind} encoder, "
            f"{config.returns.kind} returns, {parameters:,} parameters",
            "budget": format_budget(budgets)
            + f"; environments: {config.env.count}; seed: {config.seed}",
            "device": f"{trainer.device}; threads: {cpu.threads}; workers: {cpu.workers}",
            "update": self._update,
            "folder": f"{trainer.folder.path}{resumed}",
        }
        print("\n".join(f"{name:<9}{text}" for name, text in lines.items()), flush=True)
        self._progress = ProgressDisplay()
        trainer.show_evaluation = lambda episodes, steps: self._progress.show_evaluation(
            episodes, config.evaluation.episodes, steps
        )
        rows = read_metrics(trainer.folder.metrics)
        self._progress.scores.extend(row["return"] for row in rows if row["kind"] == "episode")

    def on_episode(self, trainer: Trainer, row: Row) -> None:
        self._progress.scores.append(row["return"])

    def on_train(self, trainer: Trainer, row: Row) -> None:
        self._progress.show(row["step"], trainer.spent, row["steps_per_second"])
        if (update := trainer.loop.learner.describe()) != self._update:
            self._update = update
            self._progress.say(f"update at step {row['step']:,}: {update}")

    def on_evaluation(self, trainer: Trainer, row: Row) -> None:
        mean, std = format_score(row["mean"]), format_score(row["std"])
        cut = f", {describe_truncation(row['truncated_at'])}" if row["truncated_at"] else ""
        self._progress.say(
            f"evaluation at step {row['step']:,}: {mean} ± {std} "
            f"over {len(row['returns'])} episodes{cut}"
        )

    def on_end(self, trainer: Trainer) -> None:
        self._progress.close()


def describe_protocol(config: Config) -> str:
    env = config.env
    clip = {None: "raw rewards", "sign": "the sign of rewards"}.get(env.reward_clip)  # type: ignore[arg-type]
    parts = [env.name, clip or f"rewards clipped to ±{env.reward_clip:g}"]
    if isinstance(env, AtariEnv):
        parts += [
            f"sticky actions at {env.sticky:g}" if env.sticky else "no sticky actions",
            f"up to {env.noop_max} no-ops" if env.noop_max else "no no-ops",
            "a lost life ends the return" if env.life_terminal else "no life signal",
            f"{env.max_frames:,}-frame cap" if env.max_frames else "no frame cap",
            *["FIRE on reset"] * env.fire_on_reset,
            *["full action set"] * env.full_action_set,
        ]
    return ", ".join(parts)
