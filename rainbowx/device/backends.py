"""All that the learner and the actor ask of a device."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import torch
from torch import Tensor

from rainbowx.device.cuda_graphs import Launch, capture_graph
from rainbowx.device.tape import Tape
from rainbowx.errors import InputError, RunError

Stream = Literal["compute", "copy"]


class Backend:
    """The CPU: everything is done by the time its call returns, so there is nothing to wait for."""

    device = torch.device("cpu")
    shares_host_memory = True
    """Whether the device reads the host's memory, so that a batch need not be copied."""
    recording_name: str | None = None
    """What `capture` makes, if anything."""

    def host_buffer(self, size: int, dtype: torch.dtype) -> Tensor:
        """Host memory that the device can copy from and to without the host's help.

        Args:
            size: The number of elements.
            dtype: Their type.
        """
        return torch.zeros(size, dtype=dtype)

    def copy(self, destination: Tensor, source: Tensor, stream: Stream) -> None:
        """Queue a copy.

        Args:
            destination: The tensor to write.
            source: The tensor to read.
            stream: The queue, "compute" or "copy".
        """
        destination.copy_(source)

    def record(self, stream: Stream, spare: Any = None) -> Any:
        """An event that passes when all that is now queued is done.

        Args:
            stream: The queue.
            spare: An earlier event to use again. What already waits for it is not affected.
        """

    def hold(self, stream: Stream, event: Any) -> None:
        """Make all that is queued from now on wait for an event.

        Args:
            stream: The queue.
            event: What `record` gave.
        """

    def wait(self, event: Any) -> None:
        """Make the host wait for an event.

        Args:
            event: What `record` gave.
        """

    def capture(
        self,
        work: Launch,
        generators: Sequence[torch.Generator],
        tensors: Sequence[Tensor],
        branched: bool = False,
    ) -> Launch:
        """A function that queues the work. Its result is valid until it is called again.

        Args:
            work: What to record.
            generators: All that the work draws from. Capturing leaves them as they were.
            tensors: All that the work may change. Capturing leaves them as they were too.
            branched: Whether its independent operations may overlap. The work must then reach the
                device through PyTorch's operations alone.
        """
        return work


class TapedBackend(Backend):
    """The CPU, with captured work replayed from a tape."""

    recording_name = "a tape"

    def capture(
        self,
        work: Launch,
        generators: Sequence[torch.Generator],
        tensors: Sequence[Tensor],
        branched: bool = False,
    ) -> Launch:
        return Tape(work)


class CudaBackend(Backend):
    """One GPU. Work runs on the caller's current stream, and uploads on a second.

    Args:
        device: The GPU.
        graphs: Whether to capture work as CUDA graphs.
    """

    shares_host_memory = False

    def __init__(self, device: torch.device, graphs: bool) -> None:
        torch.cuda.set_device(device)
        self.device, self.recording_name = device, "a CUDA graph" if graphs else None
        self._uploads = torch.cuda.Stream(device)

    def host_buffer(self, size: int, dtype: torch.dtype) -> Tensor:
        return torch.zeros(size, dtype=dtype).pin_memory()

    def copy(self, destination: Tensor, source: Tensor, stream: Stream) -> None:
        if stream == "compute":
            destination.copy_(source, non_blocking=True)
            return
        with torch.cuda.stream(self._uploads):
            destination.copy_(source, non_blocking=True)

    def record(self, stream: Stream, spare: torch.cuda.Event | None = None) -> torch.cuda.Event:
        return self._stream(stream).record_event(spare)

    def hold(self, stream: Stream, event: torch.cuda.Event) -> None:
        self._stream(stream).wait_event(event)

    def wait(self, event: torch.cuda.Event) -> None:
        event.synchronize()

    def capture(
        self,
        work: Launch,
        generators: Sequence[torch.Generator],
        tensors: Sequence[Tensor],
        branched: bool = False,
    ) -> Launch:
        if self.recording_name is None:
            return work
        return capture_graph(work, generators, tensors, self.device, branched)

    def _stream(self, stream: Stream) -> torch.cuda.Stream:
        # Copies and replays go to whichever stream is current, so their events must go there too.
        return torch.cuda.current_stream(self.device) if stream == "compute" else self._uploads


def find_device(name: str | torch.device) -> torch.device:
    """The device that a name stands for on this machine.

    Args:
        name: "auto", "cpu", "cuda" or "cuda:i".
    """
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
    device = torch.device("cuda", device.index or 0)
    _check_usable(device)
    return device


def _check_usable(device: torch.device) -> None:
    """Launch one kernel. Torch also counts a GPU whose driver is too old, or that it cannot run."""
    try:
        # Torch warns of the same trouble at length.
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=device).item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise RunError(
            f"torch {torch.__version__} cannot use {device}: {cause}. "
            "To go without the GPU, add --device cpu."
        ) from error


def open_backend(name: str | torch.device, graphs: bool = True) -> Backend:
    """The backend of a device.

    Args:
        name: "auto", "cpu", "cuda" or "cuda:i".
        graphs: Whether it records work: as CUDA graphs, or on the CPU as tapes.
    """
    device = find_device(name)
    if device.type == "cuda":
        return CudaBackend(device, graphs)
    return TapedBackend() if graphs else Backend()


@contextmanager
def torch_settings(threads: int, device: torch.device, deterministic: bool) -> Iterator[None]:
    """Torch's process-wide settings for a run, put back afterwards.

    Args:
        threads: The number of torch's threads.
        device: Where the run is.
        deterministic: Whether a GPU uses only kernels that repeat bit for bit.
    """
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
