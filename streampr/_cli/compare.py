"""``streampr compare``: which of the models that scored the same rows is better."""

from __future__ import annotations

import argparse
import json
import warnings
from typing import Any

import numpy as np

from .._accumulators import write_atomically
from .._errors import InputValueError
from . import export, output, reading
from .commands import add_command
from .console import printable, say
from .render import in_flags

_EXAMPLES = """\
examples:
  streampr compare predictions.csv --score old --score new --unit user
  streampr compare predictions.csv --score old --score new --metric f1 --threshold old=0.5 --threshold new=0.4
  streampr compare --qrels qrels.txt --run old.txt --run new.txt --metric ndcg@10
"""
_METRICS = ("average_precision", "roc_auc", "precision", "recall", "f1")


def _metric(text: str) -> str:
    name = text.lower().replace("-", "_")
    return {"ap": _METRICS[0], "auc": _METRICS[1], "auroc": _METRICS[1]}.get(name, name)


def _threshold(text: str) -> tuple[str, float]:
    model, _, number = text.rpartition("=")
    return model, output.finite(number)


def _confidence(text: str) -> float:
    if not 0 < (value := output.finite(text)) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not between 0 and 1, such as 0.95")
    return value


def register(subparsers: Any) -> None:
    about = "test which model is better on the same rows, with a confidence interval"
    parser = add_command(subparsers, "compare", _run, about, _EXAMPLES)
    add = parser.add_argument
    reading.add_column_options(parser, "a column of one model's scores; repeat it, with the baseline first")
    add(
        "--unit",
        metavar="COL",
        help="a column such as user or patient, whose rows are not independent",
    )
    about = f"{', '.join(_METRICS)}; for runs map, mrr, r_precision, or one such as ndcg@10 (default: AP)"
    add("--metric", type=_metric, default=_METRICS[0], help=about)
    about = "for precision, recall and f1: one for all, or one for each model"
    add("--threshold", type=_threshold, action="append", default=[], metavar="[MODEL=]T", help=about)
    add(
        "--confidence",
        type=_confidence,
        default=0.95,
        metavar="P",
        help="the interval's level (default: 0.95)",
    )
    add = parser.add_argument_group("ranking").add_argument
    add("--qrels", metavar="FILE", help="relevance judgements in TREC's format; each FILE is then a run")
    add(
        "--run",
        dest="runs",
        action="append",
        default=[],
        metavar="FILE",
        help="a run in TREC's format, like FILE",
    )
    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print one line of JSON per comparison")
    add("--plot", metavar="FILE", help="draw the differences in a .png, .svg or .pdf file")
    add("--save", metavar="STATE", help="save the counts, for show and merge")
    reading.add_options(parser)


def _thresholds(args: argparse.Namespace, models: list[str]) -> dict[str, float] | None:
    if args.metric in _METRICS[:2]:
        if args.threshold:
            raise InputValueError("--threshold goes with --metric precision, recall or f1")
        return None
    # A model is called as it was typed, or as the file spells it.
    spelled = {"": "", **dict(zip(args.score, models, strict=True)), **{name: name for name in models}}
    given = {spelled.get(model): value for model, value in args.threshold}
    if None in given or len(given) < len(args.threshold) or not ("" in given or given.keys() == set(models)):
        raise InputValueError(
            f"--metric {args.metric} needs one --threshold T, or a MODEL=T for each --score"
        )
    return {name: given[name if name in given else ""] for name in models}


def _of_runs(args: argparse.Namespace) -> tuple[Any, list[str], dict[str, Any], dict[str, int]]:
    reading.require_pyarrow()
    from .ranking import pair_runs

    runs, metric = args.files + args.runs, "map" if args.metric == _METRICS[0] else args.metric
    if args.qrels is None or len(runs) < 2:
        raise InputValueError("give --qrels with two or more runs, the baseline first")
    reading.refuse_options(args, "--qrels and --run")
    if args.plot:
        raise InputValueError("--plot does not apply to runs: plot each with eval, or --save and then show")
    return pair_runs(args.qrels, runs, args.encoding, metric), runs, {"metric": metric}, {}


def _of_scores(args: argparse.Namespace) -> tuple[Any, list[str], dict[str, Any], dict[str, int]]:
    """The accumulator, its models, what to ask of it, and the counts of a join."""
    from .. import PairedPRAccumulator

    if args.metric not in _METRICS:
        raise InputValueError(f"--metric is {args.metric!r}: it must be one of {', '.join(_METRICS)}")
    if len(args.score) < 2 or not args.files:
        raise InputValueError(
            "name a FILE and two or more models, the baseline first: --score old --score new"
        )
    with reading.labelled(args) as roles:
        if roles.classes:
            raise InputValueError("the labels name these --score columns, so they are classes and not models")
        models = [column.name for column in roles.scores]
        thresholds = _thresholds(args, models)
        # Booleans are faster, but a saved state must know its positive label.
        positive = roles.pos_label() if args.save else None
        options = roles.options([*thresholds.values()] if thresholds else [])
        pair = PairedPRAccumulator(models, pos_label=positive, **options)
        for labels, scores, weights, units in roles.rows():
            if positive is not None:
                labels = np.where(labels, positive, "" if isinstance(positive, str) else int(not positive))
            pair.update(labels, dict(zip(models, scores, strict=True)), weights, unit=units)
    return pair, models, {"metric": args.metric, "threshold": thresholds}, roles.unmatched


def _run(args: argparse.Namespace) -> int:
    output.check(args, [*args.files, *args.labels, *args.runs, *filter(None, [args.qrels])])
    pair, models, asked, counts = _of_runs(args) if args.qrels is not None or args.runs else _of_scores(args)
    asked["confidence"] = args.confidence
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Each result has its warning as a note.
        for name in models[1:]:
            result = pair.compare(models[0], name, **asked)
            record = json.dumps({**result.as_dict(), **counts}, allow_nan=False)
            print(record if args.json else printable(in_flags(str(result))))
            if args.json and result.note:
                say(f"warning: {in_flags(result.note)}")
        if len(models) > 2:
            say("note: each p is for its own comparison, and among many some are small by chance")
        if args.save:
            pair.save(args.save)
        if args.plot:
            write_atomically(
                args.plot, export.image(args.plot, "comparison", pair, 1.2 + 0.5 * len(models), **asked)
            )
    return 0
