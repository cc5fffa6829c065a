"""Show the versions, CPU budget, memory, vector path and device.

On a GPU it also holds the default preset's updates against the CPU's, and its CUDA graphs against
eager updates. It exits with 1 if they differ, or if torch sees a GPU that it cannot use.
"""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from rainbowx.cli.options import DEVICE_HELP
from rainbowx.errors import RunError

if TYPE_CHECKING:
    import torch

WITHOUT_GRAPHS = "To train without graphs, add --set graphs=false."


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help=DEVICE_HELP)


def run(args: Namespace) -> None:
    import torch

    from rainbowx.device.backends import find_device
    from rainbowx.frames import vector_path
    from rainbowx.system.machine import describe_machine, free_memory_bytes

    machine = describe_machine()
    for name, version in machine["versions"].items():
        _show(name, version)
    _show("platform", machine["platform"])
    _show("CPU", machine["cpu"])
    _show("CPU budget", f"{machine['cpu_budget']} core{'s' * (machine['cpu_budget'] > 1)}")
    _show("memory", f"{free_memory_bytes() / 2**30:.1f} GiB usable of {machine['memory_gib']} GiB")
    _show("vector path", vector_path())
    # "auto" would pass over a GPU whose driver is too old, which is what the user needs to hear.
    wants_gpu = args.device == "auto" and torch.cuda.device_count()
    device = find_device("cuda" if wants_gpu else args.device)
    _show("device", _describe(device))
    if device.type == "cuda":
        _check_gpu(device)


def _show(label: str, text: str) -> None:
    print(f"{label:<13}{text}", flush=True)


def _describe(device: "torch.device") -> str:
    import torch

    if device.type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        size = f"{gpu.total_memory / 2**30:.1f} GiB"
        return f"{device} ({gpu.name}, {size}, CUDA {torch.version.cuda})"
    if not torch.backends.cuda.is_built():
        return "cpu (this torch is built without CUDA)"
    return f"cpu (CUDA GPUs that torch sees: {torch.cuda.device_count()})"


def _check_gpu(device: "torch.device") -> None:
    from rainbowx.agent import graph_check as check
    from rainbowx.config.loading import load_config
    from rainbowx.device.backends import open_backend

    config = load_config(overrides={"env.game": "pong"})
    graphed, eager = open_backend(device, graphs=True), open_backend(device, graphs=False)
    error = check.device_error(config, check.ATARI, eager)
    if not error < check.DEVICE_TOLERANCE:
        raise RunError(f"The GPU's updates differ from the CPU's by {error:.1%}.")
    _show("GPU updates", f"agree with the CPU's (relative difference {error:.1e})")
    try:
        error = check.graph_error(config, check.ATARI, graphed, eager)
    except RuntimeError as failure:
        raise RunError(f"The check of CUDA graphs failed: {failure}\n{WITHOUT_GRAPHS}") from None
    if not error < check.TOLERANCE:
        raise RunError(f"CUDA graphs differ from eager updates by {error:.1%}. {WITHOUT_GRAPHS}")
    _show("CUDA graphs", f"agree with eager updates (relative difference {error:.1e})")
