"""Stand-ins for a GPU."""

import ast
import gc
from collections import deque
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from graphlib import TopologicalSorter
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

    def record(self, stream, spare=None):
        return stream, self._done[stream] + len(self._queues[stream])

    def hold(self, stream, event):
        self._queue(stream, event)

    def wait(self, event):
        self._run_until(event)

    def capture(self, work, generators, tensors, branched=False):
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

    device = torch.device("cpu")

    def __init__(self, device=None, priority=0):
        self.queued, self._done = [], 0

    def record_event(self, spare=None):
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


class OrderedStream:
    """A CUDA stream that does its work at once, and knows what its next operation must follow."""

    device = torch.device("cpu")

    def __init__(self, device=None, priority=0):
        self.follows = frozenset()

    def record_event(self, spare=None):
        return SimpleNamespace(follows=self.follows, synchronize=lambda: None)

    def wait_event(self, event):
        self.follows |= event.follows

    wait_stream = wait_event


class GraphTape(Tape):
    """Replays in the least expected order that the streams allow: the latest ready call first."""

    def __init__(self, streams):
        super().__init__()
        self._streams, self.order = streams, TopologicalSorter()
        self._depths, self._draws = {}, []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = super().__torch_dispatch__(operation, types, args, kwargs)
        if not operation.is_view:
            stream, index = self._streams[-1], len(self.calls) - 1
            earlier = [call for tape, call in stream.follows if tape is self]
            self.order.add(index, *earlier)
            self._depths[index] = 1 + max(map(self._depths.get, earlier), default=0)
            if torch.Tag.nondeterministic_seeded in operation.tags:
                # A real graph fixes each draw's place in the random sequence when it is captured.
                self.order.add(index, *self._draws[-1:])
                self._draws.append(index)
            stream.follows = frozenset([(self, index)])
        return result

    @property
    def longest_chain(self):
        return max(self._depths.values())

    def shuffle(self):
        self.order.prepare()
        ready, calls = [], []
        while self.order.is_active():
            ready = sorted([*ready, *self.order.get_ready()])
            calls.append(self.calls[ready[-1]])
            self.order.done(ready.pop())
        self.calls = calls


@contextmanager
def rehearsed_cuda():
    """Lets `CudaBackend` run on the CPU, with torch.cuda's real signatures and tapes as graphs.

    Gives what happened: each graph, with the stream and the collector's state at its capture, and
    the stack of current streams.
    """
    real = SimpleNamespace(**vars(torch.cuda))

    def new_graph():
        graph = mock.create_autospec(real.CUDAGraph, instance=True)
        declared = mock.create_autospec(_declared_graph(), instance=True)
        graph.register_generator_state = getattr(declared, "register_generator_state", None)
        return graph

    @contextmanager
    def on_stream(stream):
        seen.streams.append(stream)
        try:
            yield
        finally:
            seen.streams.pop()

    @contextmanager
    def capturing(graph, stream):
        collecting = gc.isenabled()
        with on_stream(stream), GraphTape(seen.streams) as tape:
            yield
        if tape.host_waits():
            raise RuntimeError("operation not permitted when stream is capturing")
        if torch.__version__ < "2.14":
            registered = (call.args[0] for call in graph.register_generator_state.call_args_list)
            assert tape.generators() <= {None, *(generator._cdata for generator in registered)}
        tape.shuffle()
        seen.graphs.append(SimpleNamespace(stream=stream, collecting=collecting, tape=tape))
        graph.replay.side_effect = tape.replay

    seen = SimpleNamespace(streams=[OrderedStream()], graphs=[])
    unused = "set_device get_rng_state set_rng_state get_sync_debug_mode set_sync_debug_mode"
    effects = {"CUDAGraph": new_graph, "graph": capturing, **dict.fromkeys(unused.split())}
    with ExitStack() as stack:
        for name, effect in effects.items():
            stack.enter_context(
                mock.patch.object(torch.cuda, name, autospec=True, side_effect=effect)
            )
        streams = {"stream": on_stream, "current_stream": lambda device: seen.streams[-1]}
        stack.enter_context(mock.patch.multiple(torch.cuda, Stream=OrderedStream, **streams))
        stack.enter_context(mock.patch.object(torch.Tensor, "pin_memory", lambda tensor: tensor))
        stack.enter_context(kernels.use(False))
        yield seen
