import pytest

from rainbowx.errors import InputError
from rainbowx.report.comparison import find_runs, label_groups
from tests.train.finished import write_run


def sizes(path):
    return {label: len(runs) for label, runs in label_groups(find_runs([path])).items()}


def test_runs_are_found_at_any_depth_and_once(tmp_path):
    runs = [write_run(tmp_path / "a"), write_run(tmp_path / "b" / "c")]
    (tmp_path / "loop").symlink_to(tmp_path)
    assert [run.path for run in find_runs([tmp_path, tmp_path / "a"])] == [r.path for r in runs]
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="holds no run"):
        find_runs([tmp_path / "empty"])


def test_seeds_and_machines_pool_but_settings_do_not(tmp_path):
    write_run(tmp_path / "a")
    write_run(tmp_path / "b", seed=1, threads=2, device="cpu", graphs=False, kernels=False)
    write_run(tmp_path / "c", steps=50_000)
    assert sizes(tmp_path) == {"steps=100000": 2, "steps=50000": 1}


def test_presets_are_named_and_games_pool(tmp_path):
    presets = ("der", "ren", "renault")
    for preset in presets:
        for game in ("pong", "alien"):
            write_run(tmp_path / f"{preset}{game}", game=game, preset=preset)
    assert sizes(tmp_path) == dict.fromkeys(presets, 2)


def test_unrelated_presets_are_named_with_what_was_changed(tmp_path):
    write_run(tmp_path / "a")
    write_run(tmp_path / "b", returns="scalar")
    write_run(tmp_path / "c", preset="dqn", steps=750_000)
    changes = {"network.hidden": 8, "replay.n_step": 2, "learning.gamma": 0.5, "env.noop_max": 1}
    write_run(tmp_path / "d", preset="drq", **changes)
    assert list(sizes(tmp_path)) == [
        "der",
        "der, returns=scalar",
        "dqn, steps=750000",
        "drq, env.noop_max=1, network.hidden=8, 2 more changes",
    ]


def test_a_given_name_is_kept_but_a_sweeps_holds_only_within_it(tmp_path):
    write_run(tmp_path / "a/1", **{"replay.n_step": 1}).label.write_text("replay.n_step=1\n")
    write_run(tmp_path / "b/1", preset="drq").label.write_text("Ours\r\n", "utf-8-sig")
    write_run(tmp_path / "b/2", preset="ren")
    assert list(sizes(tmp_path)) == ["der, replay.n_step=1", "Ours", "ren"]


def test_a_sweep_of_one_run_is_named_after_its_folder(tmp_path):
    write_run(tmp_path / "mine" / "pong-seed0")
    assert sizes(tmp_path) == {"mine": 1}
