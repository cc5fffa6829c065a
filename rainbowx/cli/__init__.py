"""The ``rainbowx`` command.

`main` parses the arguments with the options that each command's `configure(parser)` has added,
calls that command's `run(args)`, and turns its errors into a message and an exit code. Commands
import slow packages inside `run`, so that help and typos are answered at once.
"""

import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from time import monotonic

from rainbowx import __version__
from rainbowx.cli.parser import Parser
from rainbowx.errors import InputError, RunError
from rainbowx.system.privacy import hide_secrets
from rainbowx.train.signals import Interrupted, catching_signals

COMMANDS = (
    "train",
    "eval",
    "play",
    "plot",
    "export",
    "sweep",
    "report",
    "bench",
    "presets",
    "games",
    "doctor",
)


def build_parser() -> Parser:
    parser = Parser(prog="rainbowx", description="Train Rainbow DQN and its family.")
    parser.add_argument("--version", action="version", version=f"rainbowx {__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", required=True)
    for name in COMMANDS:
        module = import_module(f"rainbowx.cli.{name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=module.__doc__)
        module.configure(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Exit codes: 0 done, 2 bad input, 128 plus the number of a signal, and 1 anything else."""
    began = monotonic()
    logging.basicConfig(format="warning: %(message)s")
    try:
        with catching_signals(_interrupt):
            if sys.stdout is None:
                raise InputError("The standard output is closed. Send it to /dev/null instead.")
            args = build_parser().parse_args(argv)
            args.began = began
            code = args.run(args) or 0
            sys.stdout.flush()
            return code
    except (InputError, RunError) as error:
        return _stop(2 if isinstance(error, InputError) else 1, f"error: {error}")
    except Interrupted as interrupted:
        return _stop(128 + interrupted.number, str(interrupted) or "Stopped.")
    except BrokenPipeError:  # The reader has gone, as `head` does.
        return _stop(128 + signal.SIGPIPE)
    except OSError as error:
        return _stop(1, f"error: {error}")
    except (MemoryError, RuntimeError) as error:
        # Torch has no class for a failure of the CPU's allocator, and may not be imported here.
        on_gpu = "CUDA" in str(error) and "out of memory" in str(error)
        if not (on_gpu or isinstance(error, MemoryError) or "can't allocate memory" in str(error)):
            raise
        memory = "The GPU's memory" if on_gpu else "The memory"
        advice = "Lower learning.batch_size, ensemble.members or the network's size."
        return _stop(1, f"error: {memory} has run out. {advice}")


def _stop(code: int, message: str = "") -> int:
    """Print the message, though either stream may be closed, full or hung up."""
    for stream, text in ((sys.stdout, ""), (sys.stderr, message and f"{hide_secrets(message)}\n")):
        if stream is not None:
            try:
                print(text, end="", file=stream, flush=True)
            except OSError:  # Python would complain again when it exits.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return code


def _interrupt(number: int) -> None:
    raise Interrupted(number)
