"""``streampr show`` and ``streampr merge``: saved states of every class. They need no extra."""

from __future__ import annotations

import argparse
import os
import sys
from typing import Any

from .. import from_bytes, load
from .._errors import InputValueError
from . import output
from .commands import add_command
from .console import say
from .results import Result


def register(subparsers: Any) -> None:
    parser = add_command(subparsers, "show", _show, "print the results of saved states")
    parser.add_argument("states", nargs="+", metavar="STATE", help="a file from eval --save or save(), or -")
    output.add_options(parser)

    about = "add up saved states, as if their rows had been one stream"
    parser = add_command(subparsers, "merge", _merge, about)
    parser.add_argument(
        "states", nargs="+", metavar="STATE", help="states of one class, with the same options"
    )
    parser.add_argument(
        "--output", "-o", required=True, metavar="STATE", help="the file to write, which may be an input"
    )


def _load(path: str) -> Any:
    if os.path.isdir(path):
        raise InputValueError(
            f"{path} is a folder: name the states in it, such as {os.path.join(path, '*.spr')}"
        )
    return from_bytes(sys.stdin.buffer.read()) if path == "-" else load(path)


def _show(args: argparse.Namespace) -> int:
    output.check(args, args.states)
    results = [Result(_load(path), {"state": path}) for path in args.states]
    for path, result in zip(args.states, results, strict=True):
        if not hasattr(result.accumulator, "summary"):
            raise InputValueError(
                f"{path} holds the rows of a torch retrieval metric, which alone can read them"
            )
    if (args.threshold or args.cost_fp is not None) and not all(map(Result.has_thresholds, results)):
        raise InputValueError(
            f"--{'threshold' if args.threshold else 'cost-fp'}: a ranking has no thresholds"
        )
    output.deliver(results, args)
    return 0


def _merge(args: argparse.Namespace) -> int:
    total = None
    seen = set()
    for path in args.states:
        if (real := os.path.realpath(path)) in seen:
            say(f"warning: {path} is given more than once, and its rows count each time")
        seen.add(real)
        state = _load(path)
        if not hasattr(state, "merge"):
            raise InputValueError(
                f"{path} is a rolling window, which depends on the order of rows and cannot merge"
            )
        try:
            total = state if total is None else total.merge(state)
        except (TypeError, ValueError) as error:
            raise InputValueError(f"{args.states[0]} and {path}: {error}") from None
    assert total is not None
    total.save(args.output)
    return 0
