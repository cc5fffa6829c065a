import csv
import json
import subprocess
import sys

import pytest

from tests.train.finished import write_run


def report(cli, *args):
    code, out, _ = cli("report", *args, "--json")
    assert code == 0
    return json.loads(out)


@pytest.fixture
def runs(tmp_path):
    """Normalised, Pong's runs score 0 and 1, and Freeway's 1 and 2."""
    for game, scores in {"pong": (-20.7, 14.6), "freeway": (29.6, 59.2)}.items():
        for seed, score in enumerate(scores):
            write_run(tmp_path / "der" / f"{game}{seed}", score, game, seed)
    return tmp_path / "der"


def test_it_aggregates_final_scores(cli, runs):
    result = report(cli, runs)
    assert result["iqm"]["der"]["value"] == pytest.approx(1)
    assert result["optimality_gap"]["der"] == pytest.approx({"value": 0.25, "low": 0, "high": 0.5})
    assert result["groups"]["der"]["games"]["pong"]["scores"] == [-20.7, 14.6]
    assert result["notes"] == []
    assert "44.4 ± 20.9 (2)" in cli("report", runs)[1]


def test_unfinished_runs_and_copies_are_left_out_and_named(cli, runs):
    before = report(cli, runs)
    write_run(runs / "unfinished", 21, seed=5, finished=False)
    write_run(runs / "pong1-copy", 14.6, seed=1)
    after = report(cli, runs)
    assert after["groups"] == before["groups"]
    assert "pong1-copy is left out: it repeats" in after["notes"][0]
    assert "unfinished, at step 50,000" in cli("report", runs)[1]
    assert cli("report", runs / "unfinished")[0] == 2


def test_protocols_are_kept_apart(cli, runs):
    write_run(runs / "sticky", 3, seed=7, **{"env.sticky": 0.25})
    result = report(cli, runs)
    assert set(result["iqm"]) == {"env.sticky=0.0", "env.sticky=0.25"}
    assert "different protocols: sticky" in result["notes"][-1]
    assert "different games" in result["notes"][-2]
    metrics = runs / "pong0" / "metrics.jsonl"
    metrics.write_text(metrics.read_text().replace('"noop_max": 30', '"noop_max": 0'))
    code, _, err = cli("report", runs)
    assert code == 2 and "different protocols" in err


def test_a_game_with_no_human_score_is_listed_but_not_aggregated(cli, runs):
    write_run(runs / "tetris", 7, "tetris")
    result = report(cli, runs)
    assert result["groups"]["der"]["games"]["tetris"]["mean"] == 7
    assert result["mean"]["der"]["value"] == pytest.approx(1)
    assert "tetris" in result["notes"][0]


def test_a_real_gymnasium_run_has_raw_scores_only(cli, cartpole_run, tmp_path):
    result = report(cli, cartpole_run, "--figure", tmp_path / "raw.png")
    assert result["iqm"] == {"cartpole": None}
    assert result["groups"]["cartpole"]["games"]["CartPole-v1"]["mean"] > 0
    assert (tmp_path / "raw.png").read_bytes().startswith(b"\x89PNG")


def test_labels_stay_text_in_the_csv_and_the_figure(cli, runs, tmp_path):
    for run in runs.iterdir():
        (run / "label.txt").write_text("=1+1, $\\x$\n")
    report(cli, runs, "--csv", tmp_path / "a.csv", "--figure", tmp_path / "a.pdf")
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert {row["group"] for row in rows} == {"'=1+1, $\\x$"}
    assert {row["name"]: row["human_normalised"] for row in rows}["median"] == "1.0"
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


def test_it_needs_neither_torch_nor_an_extra(runs):
    program = (
        "import sys; from rainbowx.cli import main; assert main(sys.argv[1:]) == 0;"
        "assert not {'torch', 'matplotlib', 'distributed'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, "report", runs], check=True, capture_output=True)


def test_unequal_budgets_are_shown_and_can_be_compared_at_one_step(cli, tmp_path):
    write_run(tmp_path / "a", 5, steps=20_000)
    write_run(tmp_path / "b", 7, preset="ren", steps=40_000, finished=False)
    write_run(tmp_path / "c", 9, preset="renault")
    _, out, _ = cli("report", tmp_path)
    assert "20,000 steps" in out and "100,000 steps" in out and "different budgets" in out
    result = report(cli, tmp_path, "--at", "20k")
    assert [group["games"]["pong"]["mean"] for group in result["groups"].values()] == [5, 7]
    assert "no evaluation at step 20,000; the nearest is at 1." in result["notes"][0]
    assert not any("different budgets" in note for note in result["notes"])
    assert cli("report", tmp_path, "--at", 7)[0] == 2


def test_an_evaluation_counts_at_the_step_that_it_was_due(cli, tmp_path):
    write_run(tmp_path / "a", 5, steps=20_004, **{"env.count": 6})
    assert report(cli, tmp_path, "--at", "20k")["groups"]["a"]["games"]["pong"]["mean"] == 5


def test_training_episodes_are_scored_over_a_span_that_is_complete(cli, tmp_path):
    returns = {100: 1, 200: 2, 300: 4, 400: 8}
    rows = (json.dumps({"kind": "episode", "step": s, "return": r}) for s, r in returns.items())
    write_run(tmp_path / "a", finished=False).metrics.write_text("\n".join(rows))
    group = report(cli, tmp_path, "--at", 300, "--training", 200)["groups"]["a"]
    assert group["games"]["pong"]["mean"] == 3 and group["games"]["pong"]["human_normalised"]
    assert "only step 400" in cli("report", tmp_path, "--at", 500, "--training", 200)[2]
    assert "no training episode" in cli("report", tmp_path, "--at", 90, "--training", 50)[2]


def test_a_foreign_row_names_its_file(cli, tmp_path):
    write_run(tmp_path / "a").metrics.write_text('{"step": 1}\n')
    code, _, err = cli("report", tmp_path)
    assert code == 2 and "metrics.jsonl is damaged" in err
