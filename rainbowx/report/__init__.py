"""From run folders to tables, figures and dashboards, without importing torch.

`comparison` finds runs and groups them, under names from `labels`. From there:

- `results` reads each run's score, `scores` normalises and aggregates them (with `atari_scores`
  and `aggregates`), and `tables` (with `text`) or `score_figure` shows them.
- `curves` reads and smooths the metrics that `panels` names, and `plots` draws them.

`dashboards` sends a run's rows to TensorBoard and Weights & Biases while it trains.
"""
