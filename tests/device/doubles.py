"""Stand-ins for a GPU."""

import ast
import gc
from collections import deque
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch

from rainbowx import kernels
from rainbowx.device.backends import Backend
from rainbowx.device.restoring import restoring
from tests.device.tracing import Tape


class DelayingBackend(Backend):
    """Two streams that do nothing until the host waits for them, or as `hurried` says.

    Args:
        hurried: The stream, if any, that runs as far ahead as its holds allow.
    """

    shares_host_memory = False

    def __init__(self, hurried=None):
        self._queues = {"compute": deque(), "copy": deque()}
        self._done = {"compute": 0, "copy": 0}
        self._hurried = hurried

    def copy(self, destination, source, stream):
        self._queue(stream, lambda: destination.copy_(source))

    def record(self, stream):
        return stream, self._done[stream] + len(self._queues[stream])

    def hold(self, stream, event):
        self._queue(stream, event)

    def wait(self, event):
        self._run_until(event)

    def capture(self, work, generators, tensors):
        self._run_until(self.record("compute"))
        with restoring(generators, tensors):
            result = torch.zeros_like(work())

        def replay():
            self._queue("compute", lambda: result.copy_(work()))
            return result

        return replay

    def _queue(self, stream, item):
        self._queues[stream].append(item)
        self._hurry()

    def _run_until(self, event):
        stream, position = event
        while self._done[stream] < position:
            if not callable(item := self._queues[stream][0]) and self._done[item[0]] < item[1]:
                self._run_until(item)
            else:
                self._step(stream)
                self._hurry()

    def _hurry(self):
        queue = self._queues.get(self._hurried)
        while queue and (callable(queue[0]) or self._done[queue[0][0]] >= queue[0][1]):
            self._step(self._hurried)

    def _step(self, stream):
        if callable(item := self._queues[stream].popleft()):
            item()
        self._done[stream] += 1


class LazyStream:
    """A CUDA stream that runs its queue only as far as something waits for it."""

    def __init__(self, device=None):
        self.queued, self._done = [], 0

    def record_event(self):
        return SimpleNamespace(synchronize=partial(self._run_until, len(self.queued)))

    def wait_event(self, event):
        self.queued.append(event.synchronize)

    def wait_stream(self, stream):
        self.wait_event(stream.record_event())

    def _run_until(self, position):
        while self._done < position:
            self._done += 1
            self.queued[self._done - 1]()


@contextmanager
def simulated_streams():
    """Lets `CudaBackend` run on lazy streams. What is captured is dropped."""
    streams = SimpleNamespace(current=LazyStream())
    streams.queue = lambda work: streams.current.queued.append(work)

    def on_stream(stream):
        return mock.patch.object(streams, "current", stream)

    def copy_(destination, source, non_blocking=False, real=torch.Tensor.copy_):
        assert non_blocking
        streams.queue(partial(real, destination, source))

    with (
        rehearsed_cuda(),
        mock.patch.object(torch.Tensor, "copy_", copy_),
        mock.patch.multiple(
            torch.cuda,
            Stream=LazyStream,
            stream=on_stream,
            current_stream=lambda device: streams.current,
            graph=lambda graph, stream: on_stream(LazyStream()),
        ),
    ):
        yield streams


@cache
def _declared_graph():
    """CUDAGraph's compiled base, from torch's type stubs: a CPU build has only an empty one."""
    stubs = (Path(torch.__file__).parent / "_C" / "__init__.pyi").read_text()
    (base,) = (n for n in ast.parse(stubs).body if getattr(n, "name", "") == "_CUDAGraph")
    namespace = {}
    exec(f"from __future__ import annotations\n{ast.unparse(base)}", namespace)
    return namespace["_CUDAGraph"]


@contextmanager
def rehearsed_cuda():
    """Lets `CudaBackend` run on the CPU, with torch.cuda's real signatures and tapes as graphs.

    Gives what happened: each graph, with the stream and the collector's state at its capture, and
    the stack of current streams.
    """
    real = SimpleNamespace(**vars(torch.cuda))
    event = mock.create_autospec(real.Event, instance=True, spec_set=True)

    def new_stream(device=None):
        stream = mock.create_autospec(real.Stream, instance=True, spec_set=True)
        stream.record_event.return_value = event
        return stream

    def new_graph():
        graph = mock.create_autospec(real.CUDAGraph, instance=True)
        declared = mock.create_autospec(_declared_graph(), instance=True)
        graph.register_generator_state = declared.register_generator_state
        return graph

    @contextmanager
    def on_stream(stream):
        seen.streams.append(stream)
        yield
        seen.streams.pop()

    @contextmanager
    def capturing(graph, stream):
        registered = [call.args[0] for call in graph.register_generator_state.call_args_list]
        seen.graphs.append(SimpleNamespace(stream=stream, collecting=gc.isenabled()))
        with on_stream(stream), Tape() as tape:
            yield
        assert tape.generators() <= {None, *(generator._cdata for generator in registered)}
        graph.replay.side_effect = tape.replay

    seen = SimpleNamespace(streams=[new_stream()], graphs=[])
    effects = {
        "Stream": new_stream,
        "CUDAGraph": new_graph,
        "stream": on_stream,
        "graph": capturing,
        "current_stream": lambda device: seen.streams[-1],
        **dict.fromkeys(("set_device", "get_rng_state", "set_rng_state")),
    }
    with ExitStack() as stack:
        for name, effect in effects.items():
            stack.enter_context(
                mock.patch.object(torch.cuda, name, autospec=True, side_effect=effect)
            )
        stack.enter_context(mock.patch.object(torch.Tensor, "pin_memory", lambda tensor: tensor))
        stack.enter_context(kernels.use(False))
        yield seen
