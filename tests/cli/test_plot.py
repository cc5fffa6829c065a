import json
from unittest.mock import patch

import pytest
from matplotlib.figure import Figure
from PIL import Image

import rainbowx as rx
from rainbowx.store.folder import RunFolder


@pytest.fixture
def drawn():
    """The figures that have been saved."""
    with patch.object(Figure, "savefig", autospec=True, side_effect=Figure.savefig) as save:
        yield lambda: save.call_args.args[0]


def fake_run(path, scores, **settings):
    folder = RunFolder(path)
    path.mkdir(parents=True)
    folder.write_config(rx.load_config("smoke", overrides={"env.game": "pong", **settings}))
    rows = [
        {"kind": "eval", "step": 100 * n, "seconds": 7200.0 * n, "mean": score}
        for n, score in enumerate(scores, 1)
    ]
    folder.metrics.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def test_a_run_gets_every_panel(cli, cartpole_run, tmp_path, drawn):
    out = tmp_path / "new folder" / "a.png"
    assert cli("plot", cartpole_run, "--out", out) == (0, f"Wrote {out}\n", "")
    assert Image.open(out).width > 1500
    assert [bool(axes.lines) for axes in drawn().axes] == [True] * 6


def test_seeds_are_pooled_and_groups_are_named_by_what_differs(cli, tmp_path, drawn):
    fake_run(tmp_path / "a", [1, 3], **{"replay.n_step": 1})
    fake_run(tmp_path / "b", [3, 7, 9], seed=1, **{"replay.n_step": 1})
    fake_run(tmp_path / "c", [4, 4], **{"replay.n_step": 5})
    assert cli("plot", tmp_path, "--panels", "evaluation")[0] == 0
    assert (tmp_path / "plot.png").exists()
    (axes,), (legend,) = drawn().axes, drawn().legends
    assert [list(line.get_ydata()) for line in axes.lines] == [[2, 5], [7, 9], [4, 4]]
    assert set(axes.collections[0].get_paths()[0].vertices[:, 1]) == {1, 3, 7}
    names = [text.get_text() for text in legend.texts]
    assert names == ["replay.n_step=1 (2 runs)", "replay.n_step=5 (1 run)"]


def test_games_are_never_pooled(cli, tmp_path, drawn):
    games = ["alien", "boxing", "breakout", "pong", "qbert"]
    for game in games:
        fake_run(tmp_path / game, [1], **{"env.game": game})
    assert cli("plot", tmp_path, "--x", "time", "--out", tmp_path / "a.pdf")[0] == 0
    assert [axes.get_title() for axes in drawn().axes] == games
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


def test_a_run_that_is_still_going(cli, tmp_path, drawn):
    with fake_run(tmp_path / "a", [1, 2]).metrics.open("a") as file:
        file.write('{"kind": "eval", "st')
    fake_run(tmp_path / "b", [], seed=1).metrics.unlink()
    code, out, _ = cli("plot", tmp_path, "--x", "time", "--panels", "evaluation", "loss")
    assert code == 0 and "b has logged nothing yet" in out
    evaluation, loss = drawn().axes
    assert list(evaluation.lines[0].get_ydata()) == [1, 2]
    assert evaluation.get_xlabel() == "Time (hours)"
    assert loss.texts[0].get_text() == "no data"
    assert cli("plot", tmp_path / "b")[0] == 2


def test_labels_stay_text(cli, tmp_path, drawn):
    labels = [r"_$\oops{$", "<b>&"]
    for n, label in enumerate(labels, 1):
        folder = fake_run(tmp_path / str(n), [n], **{"replay.n_step": n})
        (folder.path / "label.txt").write_text(label)
    options = ["--panels", "evaluation", "--title", r"$\frac$", "--out", tmp_path / "a.svg"]
    assert cli("plot", tmp_path, *options)[0] == 0
    assert [t.get_text() for t in drawn().legends[0].texts] == [f"{x} (1 run)" for x in labels]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "run/metrics.jsonl"], "must end in .png"),
        (["--out", "run/config.yaml/a.png"], "Cannot write"),
        (["--points", "0"], "argument --points:"),
        (["--panels", "los"], "Did you mean 'loss'"),
        (["nowhere"], "nowhere"),
    ],
)
def test_bad_input(cli, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    fake_run(tmp_path / "run", [1])
    code, _, error = cli("plot", "run", *options)
    assert code == 2 and message in error


@pytest.mark.parametrize("row", ["[1]", '{"step": 1}', '{"kind": "eval", "step": "x", "mean": 1}'])
def test_foreign_rows_name_their_file(cli, tmp_path, row):
    fake_run(tmp_path / "run", []).metrics.write_text(f"{row}\n")
    code, _, error = cli("plot", tmp_path / "run")
    assert code == 2 and "metrics.jsonl is damaged" in error


def test_auxiliary_losses_and_other_logged_metrics_have_panels(cli, tmp_path, drawn):
    fake_run(tmp_path / "plain", [1])
    row = {"kind": "train", "updates": 1, "beta": 0.4, "loss_member_0": 9}
    rows = [{**row, "step": n, "loss_moment_changes_1": 1 / n} for n in (1, 2)]
    folder = fake_run(tmp_path / "tasks", [], **{"replay.n_step": 1})
    folder.metrics.write_text("\n".join(map(json.dumps, rows)))
    assert cli("plot", tmp_path, "--panels", "auxiliary", "beta")[0] == 0
    task, beta = drawn().axes
    assert "moment changes" in task.get_ylabel() and list(task.lines[0].get_ydata()) == [1, 0.5]
    assert list(beta.lines[0].get_ydata()) == [0.4, 0.4]
    assert "auxiliary task" in cli("plot", tmp_path / "plain", "--panels", "auxiliary")[2]
