"""Capturing work as a CUDA graph, and checking the graph against the same work run eagerly."""

import gc
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial

import torch
from torch import Tensor

from rainbowx.device.branches import run_in_branches
from rainbowx.device.restoring import restoring

Launch = Callable[[], Tensor]
BRANCHES = 8
"""The streams of a branched graph. More would hardly shorten its longest chain."""
TOLERANCE = 0.05
"""An element is off if it differs by this fraction of what the eager run did to it."""
MOST_OFF = 0.02
"""The fraction of elements that may be off. Adam magnifies the rounding of gradients near zero."""

# In torch 2.11, the allocator goes on reading a graph whose capture failed (pytorch#180395).
_failed_graphs: list[torch.cuda.CUDAGraph] = []


class CaptureError(RuntimeError):
    """The work cannot be replayed from a graph. Nothing was changed, so it can run eagerly."""


def capture_graph(
    work: Launch,
    generators: Sequence[torch.Generator],
    tensors: Sequence[Tensor],
    device: torch.device,
    branched: bool,
) -> Launch:
    """As `Backend.capture`. Raises CaptureError unless the first replay equals an eager run."""
    compute = torch.cuda.current_stream(device)
    origin, *streams = _capture_streams(compute)
    streams = streams[:BRANCHES]
    eager = partial(_run_on, streams[0], work)
    captured = eager
    if branched:
        captured = partial(_run_on, streams[0], partial(run_in_branches, work, streams))
    floats = [tensor.detach() for tensor in tensors if tensor.is_floating_point()]

    @contextmanager
    def trial() -> Iterator[None]:
        with torch.random.fork_rng([device]), restoring(generators, tensors):
            yield

    def outcome(run: Launch) -> list[Tensor]:
        with trial():
            return [tensor.detach().clone() for tensor in (run(), *floats)]

    # Libraries choose their kernels on first use, and wait for the device to do so.
    expected = outcome(eager)
    try:
        with trial():
            captured()
            # A wait for the host is a clean error here, but would break off a capture.
            with _waits_refused():
                captured()
            replay = _capture(captured, generators, origin)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise CaptureError(f"capturing it failed: {_first_message(error)}") from error
    if _differs(outcome(replay), expected, [torch.zeros_like(expected[0]), *floats]):
        raise CaptureError("its CUDA graph gave other results than an eager run")
    return replay


def _capture(
    work: Launch, generators: Sequence[torch.Generator], origin: torch.cuda.Stream
) -> Launch:
    try:
        graph, result = _record(work, generators, origin)
    except RuntimeError:
        # Generators stay in capture mode until a capture ends well.
        _record(partial(torch.zeros, 1, device=origin.device), generators, origin)
        raise

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


def _record(
    work: Launch, generators: Sequence[torch.Generator], origin: torch.cuda.Stream
) -> tuple[torch.cuda.CUDAGraph, Tensor]:
    graph, compute = torch.cuda.CUDAGraph(), torch.cuda.current_stream(origin.device)
    if torch.__version__ < "2.14":  # Later releases find the generators by themselves.
        for generator in generators:
            graph.register_generator_state(generator)
    try:
        # The outer stream is there because a capture that fails leaves its own stream current.
        with _collector_paused(), torch.cuda.stream(origin), torch.cuda.graph(graph, stream=origin):
            result = work()
    except RuntimeError:
        _failed_graphs.append(graph)
        raise
    compute.wait_stream(origin)
    return graph, result


def _run_on(stream: torch.cuda.Stream, work: Launch) -> Tensor:
    """Queue `work` on `stream`, in order with what the current stream does before and after."""
    current = torch.cuda.current_stream(stream.device)
    stream.wait_stream(current)
    try:
        with torch.cuda.stream(stream):
            return work()
    finally:
        current.wait_stream(stream)


@cache
def _capture_streams(compute: torch.cuda.Stream) -> list[torch.cuda.Stream]:
    """The stream that captures begin on, then those that the captured work runs on.

    Each has a cuBLAS workspace, which graphs can share if they are replayed on one stream. A graph
    that is freed takes the workspace of its first stream with it (pytorch#193402). So no work runs
    on the first, and the rest come from the pool of high priority, which captures do not begin on.
    """
    streams = (torch.cuda.Stream(compute.device, priority=-1) for _ in range(12))
    return [torch.cuda.Stream(compute.device), *streams]


def _differs(actual: list[Tensor], expected: list[Tensor], before: list[Tensor]) -> bool:
    """Whether the result, which comes first, or the state, which follows it, is off."""
    counts = []
    for ours, right, start in zip(actual, expected, before, strict=True):
        change = (right - start).abs()
        allowed = TOLERANCE * (change + TOLERANCE * change.nanmean())
        # A number that is not finite in both is the work's fault, and the caller's to report.
        off = ((ours - right).abs() > allowed) | (ours.isfinite() != right.isfinite())
        counts.append(torch.stack([off.sum(), (off | (change > 0)).sum()]))
    table = torch.stack(counts)
    off, touched = torch.stack([table[0], table[1:].sum(0)], dim=1)
    return bool((off > MOST_OFF * touched).any())


def _first_message(error: BaseException) -> str:
    """The first line of the error that set off the others."""
    while isinstance(error.__context__, RuntimeError):
        error = error.__context__
    return str(error).partition("\n")[0]


@contextmanager
def _waits_refused() -> Iterator[None]:
    with warnings.catch_warnings(), ExitStack() as stack:
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        stack.callback(torch.cuda.set_sync_debug_mode, torch.cuda.get_sync_debug_mode())
        torch.cuda.set_sync_debug_mode("error")
        yield


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Freeing an old graph or pinned block calls CUDA, which would break a capture under way."""
    with ExitStack() as stack:
        if gc.isenabled():
            stack.callback(gc.enable)
        gc.disable()
        yield
