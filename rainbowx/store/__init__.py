"""What a run keeps on disk: its folder, checkpoints, models and metrics."""
