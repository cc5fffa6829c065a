"""Reading the final scores out of run folders."""

from collections.abc import Sequence
from math import inf, isfinite

from rainbowx.config.schema import Config
from rainbowx.errors import InputError
from rainbowx.report.metrics import Row, read_metrics
from rainbowx.report.scores import Method, caveats
from rainbowx.run.comparison import label_groups
from rainbowx.run.folder import RunFolder
from rainbowx.storage import DamagedFileError


def collect_results(runs: Sequence[RunFolder]) -> tuple[list[Method], list[str]]:
    """The finished runs' scores by method, and notes that name every run that is left out."""
    methods, notes = [], []
    for label, members in label_groups(runs, across_games=True).items():
        counted: dict[tuple[str, int], tuple[RunFolder, Row]] = {}
        for run in members:
            config = run.read_config()
            key = (config.env.name, config.seed)
            if reason := _unfit(run, config):
                notes.append(f"{run.path} is left out: {reason}.")
            elif key in counted:
                notes.append(f"{run.path} is left out: it repeats {counted[key][0].path}.")
            else:
                counted[key] = (run, _final_evaluation(run))
        scores: dict[str, dict[int, float]] = {}
        for (game, seed), (_, row) in sorted(counted.items()):
            scores.setdefault(game, {})[seed] = row["mean"]
        if counted:
            methods.append(Method(label, _shared_protocol(list(counted.values())), scores))
    if not methods:
        raise InputError("\n".join(["There is no finished run to report on.", *notes]))
    return methods, [*notes, *caveats(methods)]


def _unfit(run: RunFolder, config: Config) -> str | None:
    step = run.read_record().get("step", 0)
    if not run.is_finished(config):
        return f"it is unfinished, at step {step:,}"
    if step >= (config.steps or inf) + config.env.count:
        return f"it was trained for {step:,} steps, past its budget of {config.steps:,}"
    return None


def _final_evaluation(run: RunFolder) -> Row:
    step = run.read_record()["step"]
    rows = read_metrics(run.metrics) if run.metrics.is_file() else []
    rows = [row for row in rows if row["kind"] == "eval"]
    if not rows or rows[-1]["step"] != step or not isfinite(rows[-1]["mean"]):
        raise DamagedFileError(run.metrics, f"it has no score at the run's last step, {step:,}")
    return rows[-1]


def _shared_protocol(evaluations: Sequence[tuple[RunFolder, Row]]) -> Row:
    """The protocol as it was recorded, which an edit to config.yaml does not change."""
    protocols = [
        {key: value for key, value in row["protocol"].items() if key not in ("game", "id")}
        | {"episodes": len(row["returns"])}
        for _, row in evaluations
    ]
    for (run, _), protocol in zip(evaluations, protocols, strict=True):
        if protocol != protocols[0]:
            raise InputError(
                f"{evaluations[0][0].path} and {run.path} have the same config, but were scored "
                "under different protocols. Report on them separately."
            )
    return protocols[0]
