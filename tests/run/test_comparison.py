import pytest

from rainbowx.errors import InputError
from rainbowx.run.comparison import find_runs, label_groups
from tests.run.finished import write_run


def sizes(path, **options):
    return {label: len(runs) for label, runs in label_groups(find_runs([path]), **options).items()}


def test_runs_are_found_at_any_depth_and_once(tmp_path):
    runs = [write_run(tmp_path / "a"), write_run(tmp_path / "b" / "c")]
    (tmp_path / "loop").symlink_to(tmp_path)
    assert [run.path for run in find_runs([tmp_path, tmp_path / "a"])] == [r.path for r in runs]
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="holds no run"):
        find_runs([tmp_path / "empty"])


def test_seeds_and_machines_pool_but_settings_do_not(tmp_path):
    write_run(tmp_path / "a")
    write_run(tmp_path / "b", seed=1, threads=2, device="cpu")
    write_run(tmp_path / "c", steps=50_000)
    assert sizes(tmp_path) == {"steps=100000": 2, "steps=50000": 1}


def test_presets_are_named_and_games_pool_on_request(tmp_path):
    for preset in ("der", "dqn"):
        for game in ("pong", "alien"):
            write_run(tmp_path / f"{preset}{game}", game=game, preset=preset)
    assert sizes(tmp_path, across_games=True) == {"der": 2, "dqn": 2}
    assert set(sizes(tmp_path)) == {"pong, der", "pong, dqn", "alien, der", "alien, dqn"}
