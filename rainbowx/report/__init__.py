"""What people see of a run: metrics, progress, dashboards, plots, films and scores."""
