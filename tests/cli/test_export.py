import json
import sys

import numpy as np
import onnxruntime
import pytest
import torch

import rainbowx as rx
from rainbowx.agent.build import build_policy
from rainbowx.envs.interface import ObservationSpec
from rainbowx.store.export import _GatheredMaxPool
from rainbowx.store.models import write_model

GREY = ObservationSpec(4, (84, 84), np.dtype("uint8"), 6, True)
COLOUR = ObservationSpec(2, (3, 36, 52), np.dtype("uint8"), 6, True)
VECTOR = ObservationSpec(1, (7,), np.dtype("float32"), 6, False)
IMPALA = {"kind": "impala", "width": 1, "spectral": True, "pool": 3}


def save(folder, spec, settings):
    env = {"env.game": "pong"} if spec.image else {"env.id": "CartPole-v1"}
    config = rx.load_config("smoke", overrides={**env, "network.hidden": 16, **settings})
    torch.manual_seed(0)
    policy = build_policy(config, spec)
    if config.network.centered:
        policy.network.input.set_center(torch.rand(spec.frame_shape) * 100)
    write_model(folder / "model.safetensors", policy, config, spec, 7)


def check(cli, run, out, spec, *options):
    code, text, error = cli("export", run, "--out", out, *options)
    assert (code, error) == (0, "") and f"{spec.dtype} [batch, {spec.history}, " in text
    session, policy = onnxruntime.InferenceSession(out), rx.load_policy(run, trust_code=True)
    rng = np.random.default_rng(0)
    for batch in (1, 9):
        obs = rng.uniform(0, 255, (batch, spec.history, *spec.frame_shape)).astype(spec.dtype)
        actions, values = session.run(["actions", "values"], {"obs": obs})
        np.testing.assert_allclose(values, policy.values(obs), rtol=1e-4, atol=1e-5)
        np.testing.assert_array_equal(actions, policy(obs), strict=True)
    assert np.ptp(values, axis=0).max() > 1e-4
    return session


def test_a_trained_run(cli, pong_run, tmp_path):
    details = check(cli, pong_run, tmp_path / "a.onnx", GREY).get_modelmeta().custom_metadata_map
    assert details["step"] == "256" and json.loads(details["env"])["game"] == "pong"
    assert b'.py", line' not in (tmp_path / "a.onnx").read_bytes()


@pytest.mark.parametrize(
    ("spec", "settings"),
    [
        (VECTOR, {"returns.kind": "scalar", "network.dueling": "none"}),
        (VECTOR, {"returns.kind": "quantile", "ensemble.members": 3, "network.noisy": True}),
        (VECTOR, {"returns.kind": "implicit-quantile", "ensemble.members": 2}),
        (COLOUR, {"network": {"encoder": IMPALA, "centered": True, "layer_norm": True}}),
    ],
    ids=["scalar", "quantile", "implicit-quantile", "impala"],
)
def test_every_kind_of_network(cli, tmp_path, spec, settings):
    save(tmp_path, spec, settings)
    check(cli, tmp_path, tmp_path / "a.onnx", spec)


@pytest.mark.parametrize("size", [1, 3, 6, 7, 13])
def test_pooling_by_gathering_is_adaptive_pooling(size):
    maps = torch.randn(2, 3, 11, 21, generator=torch.Generator().manual_seed(0))
    assert torch.equal(_GatheredMaxPool(size)(maps), torch.nn.AdaptiveMaxPool2d(size)(maps))


def test_named_code_runs_only_if_trusted(cli, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    code = "import torch\ndef make(shape): return torch.nn.Linear(shape[0], 8)"
    (tmp_path / "exported_net.py").write_text(code)
    save(tmp_path, VECTOR, {"network.encoder": {"kind": "exported_net:make"}})
    del sys.modules["exported_net"]
    code, _, error = cli("export", tmp_path, "--out", tmp_path / "a.onnx")
    assert code == 2 and "--trust-code" in error and "exported_net" not in sys.modules
    check(cli, tmp_path, tmp_path / "a.onnx", VECTOR, "--trust-code")


def test_the_model_cannot_be_the_output(cli, tmp_path):
    save(tmp_path, VECTOR, {})
    code, _, error = cli("export", tmp_path, "--out", tmp_path / "model.safetensors")
    assert code == 2 and "must end in .onnx" in error
