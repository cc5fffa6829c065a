"""All that the learner and the actor ask of a device."""

import gc
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import torch
from torch import Tensor, nn

from rainbowx.device.tape import Tape
from rainbowx.errors import InputError

Stream = Literal["compute", "copy"]
Work = Callable[[], Tensor]
WARM_UP_RUNS = 3
_PLAIN_LAYERS = ("activation", "container", "conv", "flatten", "linear", "normalization", "pooling")
_TAPED_MODULES = (
    "rainbowx.",
    "torch.nn.utils.parametriz",
    *(f"torch.nn.modules.{name}" for name in _PLAIN_LAYERS),
)


class Backend:
    """The CPU: everything is done by the time its call returns, so there is nothing to wait for."""

    device = torch.device("cpu")
    shares_host_memory = True

    def host_buffer(self, size: int, dtype: torch.dtype) -> Tensor:
        """Host memory that the device can copy from and to on its own."""
        return torch.zeros(size, dtype=dtype)

    def copy(self, destination: Tensor, source: Tensor, stream: Stream) -> None:
        """Queue a copy."""
        destination.copy_(source)

    def record(self, stream: Stream) -> Any:
        """An event that passes when all that is now queued on `stream` is done."""

    def hold(self, stream: Stream, event: Any) -> None:
        """Make what is queued on `stream` from now on wait for `event`."""

    def wait(self, event: Any) -> None:
        """Make the host wait for `event`."""

    def capture(self, work: Work, generator: torch.Generator, state: Sequence[Tensor]) -> Work:
        """A function that queues `work`. Its result is valid until it is called again.

        `work` may change only `generator` and `state`, and capturing leaves both as they were.
        """
        return work

    def may_capture(self, parts: Iterable[object]) -> bool:
        """Whether to capture work that runs `parts`: modules, and other callable objects."""
        return True


class TapedBackend(Backend):
    """The CPU, with captured work replayed from a tape."""

    def capture(self, work: Work, generator: torch.Generator, state: Sequence[Tensor]) -> Work:
        return Tape(work)

    def may_capture(self, parts: Iterable[object]) -> bool:
        """A GPU refuses work that reads a value on the host; a tape would silently freeze it."""
        return all(map(_built_in, parts))


def _built_in(part: object) -> bool:
    if not type(part).__module__.startswith(_TAPED_MODULES):
        return False
    if not isinstance(part, nn.Module):
        return True
    hooks = (part._forward_hooks, part._forward_pre_hooks, part._backward_hooks)
    return not any(hooks) and all(map(_built_in, part.children()))


class CudaBackend(Backend):
    """One GPU. Work runs on the caller's current stream, and uploads on a second."""

    shares_host_memory = False

    def __init__(self, device: torch.device, graphs: bool) -> None:
        torch.cuda.set_device(device)
        self.device, self._graphs = device, graphs
        self._uploads = torch.cuda.Stream(device)

    def host_buffer(self, size: int, dtype: torch.dtype) -> Tensor:
        return torch.zeros(size, dtype=dtype).pin_memory()

    def copy(self, destination: Tensor, source: Tensor, stream: Stream) -> None:
        if stream == "compute":
            destination.copy_(source, non_blocking=True)
            return
        with torch.cuda.stream(self._uploads):
            destination.copy_(source, non_blocking=True)

    def record(self, stream: Stream) -> torch.cuda.Event:
        return self._stream(stream).record_event()

    def hold(self, stream: Stream, event: torch.cuda.Event) -> None:
        self._stream(stream).wait_event(event)

    def wait(self, event: torch.cuda.Event) -> None:
        event.synchronize()

    def capture(self, work: Work, generator: torch.Generator, state: Sequence[Tensor]) -> Work:
        if not self._graphs:
            return work
        saved, seed = [tensor.detach().clone() for tensor in state], generator.get_state()
        compute, side = self._stream("compute"), torch.cuda.Stream(self.device)
        graph = torch.cuda.CUDAGraph()
        with torch.random.fork_rng([self.device]):
            # Libraries choose their kernels on first use, and wait for the device to do so.
            side.wait_stream(compute)
            with torch.cuda.stream(side):
                for _ in range(WARM_UP_RUNS):
                    work()
            compute.wait_stream(side)
            graph.register_generator_state(generator)
            with _collector_paused(), torch.cuda.graph(graph, stream=side):
                result = work()
        with torch.no_grad():
            for tensor, before in zip(state, saved, strict=True):
                tensor.copy_(before)
        generator.set_state(seed)

        def replay() -> Tensor:
            graph.replay()
            return result

        return replay

    def _stream(self, stream: Stream) -> torch.cuda.Stream:
        # Copies and replays go to whichever stream is current, so their events must go there too.
        return torch.cuda.current_stream(self.device) if stream == "compute" else self._uploads


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Freeing an old graph or pinned block calls CUDA, which would break a capture under way."""
    with ExitStack() as stack:
        if gc.isenabled():
            stack.callback(gc.enable)
        gc.disable()
        yield


def find_device(name: str | torch.device) -> torch.device:
    """The device that "auto", "cpu", "cuda" or "cuda:1" stands for here."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"(cpu|cuda)(:(0|[1-9][0-9]?))?", str(name)):
        raise InputError(f"The device must be auto, cpu, cuda or cuda:i, not '{name}'.")
    device = torch.device(name)
    if device.type == "cpu":
        return torch.device("cpu")
    if (device.index or 0) >= (count := torch.cuda.device_count()):
        raise InputError(
            f"There is no device '{name}': torch {torch.__version__} sees {count} CUDA GPUs."
        )
    return torch.device("cuda", device.index or 0)


def open_backend(name: str | torch.device, graphs: bool = True) -> Backend:
    device = find_device(name)
    if device.type == "cuda":
        return CudaBackend(device, graphs)
    return TapedBackend() if graphs else Backend()


@contextmanager
def torch_settings(threads: int, device: torch.device, deterministic: bool) -> Iterator[None]:
    """Torch's process-wide settings for a run, put back afterwards."""
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        if device.type == "cuda":
            cudnn = torch.backends.cudnn
            stack.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
            cudnn.benchmark = not deterministic
            if deterministic:
                os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
                before = torch.are_deterministic_algorithms_enabled()
                stack.callback(torch.use_deterministic_algorithms, before)
                torch.use_deterministic_algorithms(True)
        yield
