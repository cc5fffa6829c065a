from rainbowx.sweep import status
from rainbowx.sweep.plan import plan_sweep


def test_progress_and_the_time_left_come_from_the_runs_metrics(tmp_path, monkeypatch, capsys):
    jobs = plan_sweep(tmp_path, [("env.game", "pong")], [0, 1], {}, ["der"], [])
    monkeypatch.setattr(status, "monotonic", iter([0, 1, 60]).__next__)
    shown = status.Status(jobs)
    jobs[1].folder.path.mkdir()
    jobs[1].folder.metrics.write_text('{"step": 20000}\n{"step": 50000, "updates": 9}\n')
    for _ in range(2):
        shown.show(jobs[1:])
    assert capsys.readouterr().out == "75%, 1 of 2 runs ended, 00:20 left, pong-seed1 50%\n"
