"""The ``streampr`` command.

Results go to standard output and everything else to standard error. Bad input exits with 2 and one message.
A command imports its optional packages only when it runs.
"""

from __future__ import annotations

import argparse
import atexit
import gc
import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from itertools import takewhile

from .._histogram import KERNEL, WHY_NUMPY
from .._version import __version__
from . import compare, evaluate, monitoring, states
from .console import say

_READING = "decimal encoding header-line label no-quotes pos-label score separator skip-bad-rows weight"
_OUTPUT = "csv curve json plot plot-kind threshold"
#: The flags of the first release, by command.
_FIRST_FLAGS = {
    "eval": f"{_READING} {_OUTPUT} by max-bins multiclass qrels run save",
    "show": _OUTPUT,
    "merge": "output",
    "backfill": f"{_READING} config date-format db id model model-column slice time url",
    "serve": "config db host port",
    "demo": "host port",
}


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(f"streampr {__version__} ({KERNEL} kernel)", flush=True)
        parser.exit(message=WHY_NUMPY and WHY_NUMPY + "\n")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="streampr", description="Precision-recall curves and average precision, in bounded memory."
    )
    parser.add_argument(
        "--version",
        action=_Version,
        nargs=0,
        help="show the version, the kernel, and why if it is not the C one",
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (evaluate, compare, states, monitoring):
        module.register(subparsers)
    return parser


def _spelled_out(argv: Sequence[str]) -> list[str]:
    """A flag added later must not make an abbreviation of an older one ambiguous."""
    older = [f"--{flag}" for flag in ["help", *_FIRST_FLAGS.get(argv[0], "").split()]]
    words = list(argv)
    for index, word in enumerate(takewhile("--".__ne__, argv)):
        start, equals, value = word.partition("=")
        meant = [flag for flag in older if flag.startswith(start)]
        if index and argv[0] in _FIRST_FLAGS and start.startswith("--") and len(meant) == 1:
            words[index] = meant[0] + equals + value
    return words


def _with_negative_values(argv: Sequence[str]) -> list[str]:
    """argparse takes a number such as -1e-05 for an option unless ``=`` attaches it."""
    words: list[str] = []
    for word in argv:
        if words[-1:] == ["--threshold"] and re.match(r"-\.?\d", word):
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or "out of memory"


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # What goes to a file or a pipe is UTF-8 on every system.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    # Python's last collection, over all of NumPy and pyarrow, would take longer than a small file does.
    atexit.register(gc.freeze)
    parser = _parser()
    argv = sys.argv[1:] if argv is None else argv
    if not argv:
        parser.print_help(sys.stderr)
        return 2
    args = parser.parse_args(_with_negative_values(_spelled_out(argv)))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *args, **options: say(f"streampr: warning: {message}")
            status = args.run(args)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader has had enough, as head has. Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, TypeError, OSError, ModuleNotFoundError, MemoryError) as error:
        say(f"streampr: error: {_message(error)}")
        return 2
    except KeyboardInterrupt:
        return 130
