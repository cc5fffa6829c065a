import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env

from rainbowx import load_config

EXAMPLE = Path(__file__).parents[1] / "docs/examples/trading"


@pytest.fixture
def trading(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    return import_module("trading")


@pytest.fixture
def table():
    close = 100 + np.arange(700) / 4
    columns = {"Open": close, "High": close + 1, "Low": close - 1, "Close": close, "Volume": 1000}
    return pd.DataFrame({"Date": pd.bdate_range("2001-01-01", periods=700), **columns})


def test_it_is_a_gymnasium_environment_that_never_trains_on_test_days(trading):
    market = trading.Trading()
    check_env(market, skip_render_check=True)
    for seed in range(300):
        market.reset(seed=seed)
        assert market.last_day < market.first_test_day


def test_a_trade_pays_its_squashed_gain_and_the_position_is_seen(trading):
    market = trading.Trading()
    market.reset(seed=0)
    entry, exit = market.close_prices[market.day], market.close_prices[market.day + 2]
    assert market.step(trading.SELL)[0][-3] == -1
    assert market.step(trading.SELL)[1:3] == (0, False)
    assert market.step(trading.BUY)[1:3] == (-trading.squash(exit, entry), True)
    assert trading.squash(105, 100) == pytest.approx(0.5)


def test_always_buying_is_buy_and_hold(trading):
    market = trading.Trading("test")
    market.reset()
    rewards = [market.step(trading.BUY)[1] for _ in range(300)]
    assert np.exp(sum(rewards)) == pytest.approx(
        market.close_prices[-1] / market.close_prices[-300]
    )


def test_the_observation_does_not_see_the_day_that_is_traded(trading, table, tmp_path):
    table.to_csv(tmp_path / "a.csv", index=False)
    table.loc[400:, ["Open", "High", "Low", "Close", "Volume"]] *= 2
    table.to_csv(tmp_path / "b.csv", index=False)
    first, second = (trading.Trading("test", csv=tmp_path / name) for name in ("a.csv", "b.csv"))
    np.testing.assert_array_equal(first.reset()[0], second.reset()[0])


def test_a_spreadsheets_file_reads_the_same_or_names_the_cause(trading, table, tmp_path):
    table.to_csv(tmp_path / "a.csv", index=False)
    local = {"decimal": ",", "date_format": "%d/%m/%Y"}
    table[::-1].to_csv(tmp_path / "b.csv", index=False, sep=";", encoding="utf-8-sig", **local)
    clean = trading.read_prices(tmp_path / "a.csv")
    pd.testing.assert_frame_equal(clean, trading.read_prices(tmp_path / "b.csv", **local))
    with pytest.raises(ValueError, match="date_format"):
        trading.read_prices(tmp_path / "b.csv")


def test_training_draws_a_chart_at_each_evaluation(tmp_path):
    (tmp_path / "brief.yaml").write_text("updates: 20\nevaluation: {period: 10, states: 0}")
    command = [sys.executable, EXAMPLE / "train.py", "--out", "run", "--preset", "brief.yaml"]
    out = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert out.count("buy-and-hold gives 0.69") == 2
    assert len(list((tmp_path / "run/charts").glob("*.png"))) == 2


def test_other_columns_may_be_in_any_encoding(trading, table, tmp_path):
    table.assign(Name="Société").to_csv(tmp_path / "a.csv", index=False, encoding="cp1252")
    assert len(trading.read_prices(tmp_path / "a.csv")) == 501


@pytest.mark.parametrize(("low", "cause"), [("", "no values under low"), ("inf", "the low 'inf'")])
def test_a_column_without_prices_is_named(trading, table, tmp_path, low, cause):
    table.assign(Low=low).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(ValueError, match=cause):
        trading.read_prices(tmp_path / "a.csv")


def test_an_empty_file_is_named(trading, tmp_path):
    (tmp_path / "a.csv").touch()
    with pytest.raises(ValueError, match=r"a\.csv does not start with"):
        trading.read_prices(tmp_path / "a.csv")


def test_the_agent_takes_no_normalisation_from_the_default_preset(trading):
    network = load_config(EXAMPLE / "trading.yaml").network
    assert not (network.layer_norm or network.centered or network.ranged)
