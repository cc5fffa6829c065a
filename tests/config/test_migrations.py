from pathlib import Path

import pytest

from rainbowx import load_config
from rainbowx.config.text import format_yaml, read_yaml
from rainbowx.errors import InputError
from rainbowx.store.folder import RunFolder
from rainbowx.store.models import read_model

RUN = Path(__file__).parents[1] / "released" / "0.1.0" / "categorical"


def extend(path, folder):
    (folder / "mine.yaml").write_text(f"extends: {path}\n")
    return load_config(folder / "mine.yaml")


READERS = {
    "run folder": lambda run, _: RunFolder(run).read_config(),
    "preset": lambda run, _: load_config(run / "config.yaml"),
    "extends": lambda run, folder: extend(run / "config.yaml", folder),
    "model": lambda run, _: read_model(run).config,
}


@pytest.mark.parametrize("reader", READERS)
def test_version_1_gains_the_new_settings_and_keeps_all_else(reader, tmp_path):
    stored = read_yaml(RUN / "config.yaml")
    assert stored["version"] == 1 and "kernels" not in stored
    config = READERS[reader](RUN, tmp_path)
    stored["learning"]["normalize"] = False
    assert config.model_dump(mode="json") == stored | {"version": 2, "kernels": True}


def test_a_stored_config_is_migrated_before_it_is_stacked(tmp_path):
    plain = tmp_path / "plain.yaml"
    plain.write_text("kernels: false\n")
    assert load_config(plain, RUN / "config.yaml").kernels
    assert not load_config(RUN / "config.yaml", plain).kernels
    assert not load_config(RUN / "config.yaml", overrides={"kernels": False}).kernels


@pytest.mark.parametrize("reader", ["run folder", "preset", "extends"])
def test_a_newer_version_is_refused_by_name(reader, tmp_path):
    newer = read_yaml(RUN / "config.yaml") | {"version": 3, "setting_to_come": 1}
    (tmp_path / "config.yaml").write_text(format_yaml(newer))
    with pytest.raises(InputError, match=r"config.yaml:\n.*version 3.*Upgrade rainbowx"):
        READERS[reader](tmp_path, tmp_path)
