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
    """Exit codes: 0 done, 2 bad input, 130 and 143 stopped by a signal, 1 anything else."""
    began = monotonic()
    logging.basicConfig(format="warning: %(message)s")
    try:
        with catching_signals(_interrupt):
            args = build_parser().parse_args(argv)
            args.began = began
            code = args.run(args) or 0
            sys.stdout.flush()
            return code
    except (InputError, RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except Interrupted as interrupted:
        print(str(interrupted) or "Stopped.", file=sys.stderr)
        return 128 + interrupted.number
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE


def _interrupt(number: int) -> None:
    raise Interrupted(number)
