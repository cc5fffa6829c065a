"""Runs a module as ``python -m`` does, in a process that can reach nothing but loopback.

python -m tests.train.loopback MODULE [ARGUMENT...]
"""

import runpy
import sys

import distributed.utils


def refuse_other_hosts(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.bind"):
        address = arguments[1]
        if isinstance(address, tuple) and address[0] not in ("127.0.0.1", "::1"):
            raise RuntimeError(f"{event} to {address}, which is not loopback")


if __name__ == "__main__":
    sys.addaudithook(refuse_other_hosts)
    # Dask finds its own address by asking for the route to a public one.
    distributed.utils._get_ip = lambda *_, **__: "127.0.0.1"
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__")
