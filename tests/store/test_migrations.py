"""Files of version 1 are brought up to date when they are read, and newer ones are refused."""

import json
import shutil
from pathlib import Path

import pytest
from safetensors import safe_open

from rainbowx.errors import InputError
from rainbowx.store import migrations
from rainbowx.store.checkpoint import read_checkpoint, saved_checkpoints
from rainbowx.store.files import read_arrays, write_arrays
from rainbowx.store.folder import RunFolder
from tests.train.runs import contents

RELEASED = Path(__file__).parents[1] / "released" / "0.1.0" / "gymnasium"


@pytest.fixture
def run(tmp_path):
    return RunFolder(shutil.copytree(RELEASED, tmp_path / "run"))


def header(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["rainbowx"])


def newest_state(run):
    return saved_checkpoints(run.checkpoints)[0] / "state.safetensors"


def test_reading_gives_launches_and_changes_no_file(run):
    before, (launch,) = contents(run.path), json.loads(run.record.read_text())["sittings"]
    for details in (run.read_record(), read_checkpoint(run.checkpoints).details):
        assert details["launches"] == [launch] and "sittings" not in details
    assert contents(run.path) == before


def test_a_resumed_run_keeps_its_launches_and_is_saved_in_the_current_versions(run, cli):
    (first,) = json.loads(run.record.read_text())["sittings"]
    assert cli("train", "--resume", run.path, "--set", "kernels=false")[0] == 0
    record, state = json.loads(run.record.read_text()), header(newest_state(run))
    assert (record["version"], state["version"], header(run.model)["version"]) == (2, 2, 2)
    assert record["launches"] == state["details"]["launches"]
    assert record["launches"][0] == first and len(record["launches"]) == 2
    assert (run.read_config().version, run.read_config().kernels) == (2, False)


def test_steps_run_in_order_from_the_files_version(run, monkeypatch, tmp_path):
    def step(name):
        return lambda arrays, details: details.setdefault("steps", []).append(name)

    monkeypatch.setitem(migrations.MIGRATIONS, "model", {1: [step("a"), step("b")]})
    write_arrays(tmp_path / "second", "model", {}, {})
    migrations.MIGRATIONS["model"][2] = [step("c")]
    assert read_arrays(run.model, "model")[1]["steps"] == ["a", "b", "c"]
    assert read_arrays(tmp_path / "second", "model")[1]["steps"] == ["c"]


def test_a_newer_checkpoint_is_refused_by_name_and_left_alone(run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(migrations.MIGRATIONS, "checkpoint", {98: []})
        write_arrays(newest_state(run), "checkpoint", {}, {})
    before = contents(run.path)
    with pytest.raises(InputError, match=r"state\.safetensors has version 99 .* Upgrade"):
        read_checkpoint(run.checkpoints)
    assert contents(run.path) == before


@pytest.mark.parametrize("version", [99, 0, "2", None])
def test_a_record_of_an_unknown_version_is_refused_by_name(run, version):
    run.record.write_text(json.dumps({"version": version}))
    with pytest.raises(InputError, match=rf"run\.json has version {version} "):
        run.read_record()


@pytest.mark.parametrize("text", ["[]", "3", "{}", '{"version'])
def test_a_damaged_record_is_named(run, text):
    run.record.write_text(text)
    with pytest.raises(InputError, match=r"run\.json is damaged"):
        run.read_record()
