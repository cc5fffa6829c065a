"""Reading scores out of run folders."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import inf, isfinite
from statistics import fmean
from typing import NamedTuple

from rainbowx.config.run import GymEnv
from rainbowx.config.schema import Config
from rainbowx.errors import InputError
from rainbowx.report.comparison import label_groups
from rainbowx.report.scores import Method, caveats
from rainbowx.report.text import format_budget
from rainbowx.store.files import DamagedFileError
from rainbowx.store.folder import RunFolder
from rainbowx.store.metrics import Row, reading_metrics
from rainbowx.system.digits import describe_truncation


class _Result(NamedTuple):
    run: RunFolder
    score: float
    protocol: Row
    truncated_at: Sequence[int] = ()
    stepped_back: bool = False


class _LeftOut(Exception):
    """Says why a run has no score to count."""


def collect_results(
    runs: Sequence[RunFolder], at: int | None = None, training: int | None = None
) -> tuple[list[Method], list[str]]:
    """The runs' scores by method, and notes that name every run that is left out.

    Args:
        at: The step to score each run at, finished or not. Otherwise it is a finished run's last.
        training: Score the training episodes of this many last steps, in place of an evaluation.
    """
    methods, notes = [], []
    for label, members in label_groups(runs).items():
        counted: dict[tuple[str, int], _Result] = {}
        for run in members:
            config = run.read_config()
            key = (config.env.name, config.seed)
            try:
                result = _read_result(run, config, at, training)
                if counted.setdefault(key, result) is not result:
                    raise _LeftOut(f"it repeats {counted[key].run.path}")
            except _LeftOut as reason:
                notes.append(f"{run.path} is left out: {reason}.")
        scores: dict[str, dict[int, float]] = {}
        for game, seed in sorted(counted):
            scores.setdefault(game, {})[seed] = counted[game, seed].score
        if counted:
            notes += _notes(label, counted)
            budget = {"steps": at} if at else {"steps": config.steps, "updates": config.updates}
            methods.append(Method(label, _shared_protocol(list(counted.values())), scores, budget))
    if not methods:
        lead = f"run with a score at step {at:,}" if at else "finished run"
        raise InputError("\n".join([f"There is no {lead} to report on.", *notes]))
    return methods, [*notes, *caveats(methods)]


def _notes(label: str, counted: dict[tuple[str, int], _Result]) -> Iterator[str]:
    cut: dict[str, list[int]] = {}
    for (game, _), result in sorted(counted.items()):
        cut.setdefault(game, []).extend(result.truncated_at)
        if budgets := result.run.old_budgets():
            old = format_budget(budgets[0])
            yield f"{result.run.path} began with a budget of {old}, which its schedules followed."
        if result.stepped_back:
            yield f"{result.run.path} was extended, and its schedules stepped back."
    for game, lengths in cut.items():
        if lengths:
            yield f"{label}: of the episodes of {game}, {describe_truncation(lengths)}."


def _stepped_back(rows: list[Row], config: Config) -> bool:
    """Release 0.1.0 let them do that, and only the rows show that it extended a run."""
    for key, schedule in config.budget_schedules().items():
        name = key.rpartition(".")[2]
        values = [row[name] for row in rows if row["kind"] == "train" and name in row]
        gaps = [abs(value - schedule.end) for value in values]
        if any(later > gap + 1e-12 for gap, later in pairwise(gaps)):
            return True
    return False


def _read_result(run: RunFolder, config: Config, at: int | None, training: int | None) -> _Result:
    step = at or _last_step(run, config)
    with reading_metrics(run.metrics) as rows:
        stepped_back = _stepped_back(rows, config)
        if training:
            return _Result(run, *_training_score(rows, config, step, training), (), stepped_back)
        # Environments step together, so an evaluation comes at the next multiple of their number.
        steps = range(step, step + (config.env.count if at else 1))
        evaluations = [row for row in rows if row["kind"] == "eval"]
        rows = [row for row in evaluations if row["step"] in steps and isfinite(row["mean"])]
        if not rows and at:
            nearest = min(
                (row["step"] for row in evaluations), key=lambda s: abs(s - at), default=0
            )
            hint = f"; the nearest is at {nearest:,}" if nearest else ""
            raise _LeftOut(f"it has no evaluation at step {at:,}{hint}")
        if not rows:
            raise DamagedFileError(run.metrics, f"it has no score at the run's last step, {step:,}")
        # The protocol as it was recorded, which an edit to config.yaml does not change.
        protocol = rows[-1]["protocol"] | {"episodes": len(rows[-1]["returns"])}
        # Release 0.1.0 did not record which episodes were cut short.
        at_limit = [n for n in rows[-1].get("lengths", ()) if n == protocol["max_steps"]]
        if isinstance(config.env, GymEnv):  # Each environment of a group has its own time limit.
            protocol["max_steps"] = config.evaluation.max_steps or config.env.max_steps
        truncated_at = rows[-1].get("truncated_at", at_limit)
        return _Result(run, rows[-1]["mean"], protocol, truncated_at, stepped_back)


def _last_step(run: RunFolder, config: Config) -> int:
    step: int = run.read_record().get("step", 0)
    if not run.is_finished(config):
        raise _LeftOut(f"it is unfinished, at step {step:,}")
    if step >= (config.steps or inf) + config.env.count:
        raise _LeftOut(f"it was trained for {step:,} steps, past its budget of {config.steps:,}")
    return step


def _training_score(rows: list[Row], config: Config, step: int, span: int) -> tuple[float, Row]:
    if (reached := rows[-1]["step"] if rows else 0) < step:
        raise _LeftOut(f"it has reached only step {reached:,}")
    episodes = (row for row in rows if row["kind"] == "episode")
    returns = [row["return"] for row in episodes if step - span < row["step"] <= step]
    if not returns:
        raise _LeftOut(f"no training episode ended in the {span:,} steps up to step {step:,}")
    env = config.env.model_dump(
        mode="json", exclude={"count", "workers", "reward_clip", "life_terminal", "eval_kwargs"}
    )
    return fmean(returns), {**env, "training_episodes_of_last_steps": span}


def _shared_protocol(results: Sequence[_Result]) -> Row:
    protocols = [
        {key: value for key, value in result.protocol.items() if key not in ("game", "id")}
        for result in results
    ]
    for result, protocol in zip(results, protocols, strict=True):
        if protocol != protocols[0]:
            raise InputError(
                f"{results[0].run.path} and {result.run.path} have the same config, but were "
                "scored under different protocols. Report on them separately."
            )
    return protocols[0]
