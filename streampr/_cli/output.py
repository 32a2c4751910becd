"""The output options that ``eval`` and ``show`` share, and acting on them."""

from __future__ import annotations

import argparse
import errno
import json
import math
import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from .._accumulators import write_atomically
from .._errors import InputValueError
from . import export
from .console import say
from .render import render
from .results import PARTS, Result, telling_keys

_COSTS = ("cost_fp", "cost_fn")


def finite(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a finite number, such as 0.5")


def _cost(text: str) -> float:
    if (value := finite(text)) < 0:
        raise argparse.ArgumentTypeError(f"{text!r} is negative")
    return value


def add_options(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("output")
    add = group.add_argument
    add(
        "--threshold",
        type=finite,
        action="append",
        default=[],
        metavar="T",
        help="report precision and recall at score >= T; may be repeated",
    )
    add(
        "--cost-fp",
        type=_cost,
        metavar="C",
        help="the cost of a false positive; finds the cheapest threshold",
    )
    add("--cost-fn", type=_cost, metavar="C", help="the cost of a false negative; goes with --cost-fp")
    formats = group.add_mutually_exclusive_group().add_argument
    formats("--json", action="store_true", help="print one line of JSON per score column and group")
    formats("--csv", action="store_true", help="print the results as CSV")
    add("--curve", metavar="FILE", help="write every point of the curves to a .csv, .json or .jsonl file")
    add("--plot", metavar="FILE", help="draw the curves in a .png, .svg or .pdf file")
    add("--plot-kind", choices=["pr", "roc", "threshold"], default="pr", help="what to draw (default: pr)")
    return group


def check(args: argparse.Namespace, inputs: Iterable[str]) -> None:
    """Refuses before the long work what would otherwise fail after it."""
    curve, costs = getattr(args, "curve", None), [getattr(args, name, None) for name in _COSTS]
    if costs.count(None) == 1 or costs == [0, 0]:
        raise InputValueError("--cost-fp and --cost-fn go together, and may not both be 0")
    for option, path, formats in (
        ("--plot", args.plot, export.PLOT_FORMATS),
        ("--curve", curve, export.CURVE_FORMATS),
    ):
        if path is not None and export.extension(path) not in formats:
            raise InputValueError(f"{option} is {path!r}: its name must end in one of {', '.join(formats)}")
    if args.plot:
        export.require_matplotlib()
    taken = set(map(os.path.realpath, inputs))
    for path in filter(None, [args.plot, curve, getattr(args, "save", None)]):
        if (real := os.path.realpath(path)) in taken and not os.path.isdir(real):
            raise InputValueError(f"{path} is an input or another output, and would be overwritten")
        if not os.path.isdir(os.path.dirname(real)):
            raise FileNotFoundError(errno.ENOENT, "its folder does not exist", path)
        taken.add(real)


def deliver(results: Sequence[Result], args: argparse.Namespace) -> None:
    """Prints first, so that a file that cannot be written does not cost the results."""
    thresholds = sorted(set(args.threshold))
    costs = {name: getattr(args, name) for name in _COSTS if getattr(args, name) is not None}
    keys = telling_keys(results)
    records = [
        result.record(thresholds, costs, best=args.json or not (keys or args.csv)) for result in results
    ]
    if undefined := sum(record.get("average_precision", 0) is None for record in records):
        which = f" in {undefined:,} of {len(records):,} results" if len(records) > 1 else ""
        say(f"warning: average precision is undefined{which}, as no row is positive")
    for word, plural in PARTS.items():
        if not undefined and any(None in record.get(f"{word}_average_precision", ()) for record in records):
            say(f"warning: {plural} without positives have no average precision, and are not in the mean")
    if args.json:
        sys.stdout.writelines(json.dumps(record, allow_nan=False) + "\n" for record in records)
    elif args.csv:
        sys.stdout.write(export.results_csv(records))
    else:
        print(render(records, keys))
    if args.curve:
        write_atomically(args.curve, export.curves(results, args.curve))
    if args.plot:
        points = (point for record in records for point in record.get("operating_points", ()))
        cheapest = [float(point["threshold"]) for point in points if point.get("least_cost")]
        thresholds += cheapest if len(cheapest) == 1 and math.isfinite(cheapest[0]) else []
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            write_atomically(args.plot, export.plot(results, args.plot, args.plot_kind, thresholds))
        if caught:
            say(f"warning: {args.plot}: {caught[0].message}")
