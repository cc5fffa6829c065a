"""Messages between a parent and a worker, over a pair of pipes."""

import os
from select import POLLIN, poll

HEADER_BYTES = 8
PIPE_BYTES = 65_536


class Channel:
    """One end of a connection.

    It does the job of multiprocessing's Connection in one system call a message, and can wait
    without building a selector. Those savings are a few percent of a step.
    """

    def __init__(self, incoming: int, outgoing: int) -> None:
        self._incoming = os.fdopen(incoming, "rb", PIPE_BYTES)
        self._outgoing = os.fdopen(outgoing, "wb", PIPE_BYTES)
        self._poll = poll()
        self._poll.register(incoming, POLLIN)

    def send(self, message: bytes) -> None:
        """Raises BrokenPipeError if the other end is gone."""
        self._outgoing.write(len(message).to_bytes(HEADER_BYTES) + message)
        self._outgoing.flush()

    def ready(self, seconds: float) -> bool:
        """Wait at most this long for the other end to go, or to send its only message."""
        return bool(self._poll.poll(seconds * 1000))

    def receive(self) -> bytes:
        """The next message, which is empty if the other end is gone."""
        size = int.from_bytes(self._incoming.read(HEADER_BYTES))
        message = self._incoming.read(size)
        return message if len(message) == size else b""

    def fileno(self) -> int:
        return self._incoming.fileno()

    def close(self) -> None:
        self._incoming.close()
        self._outgoing.close()
